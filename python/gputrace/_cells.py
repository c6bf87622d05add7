"""Names a notebook's cells. A kernel compiles each under the name of a file that does not exist."""

import contextlib

from gputrace._objects import global_of
from gputrace._shim import write

_MAX_SOURCE = 200


def describe(file: str, lines: list[int]) -> None:
    """Marks the cell's number, as in `In [3]`, and the source of those lines."""
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        shell = global_of("IPython.core.interactiveshell", "InteractiveShell")._instance
        number, source = shell.compile._filename_map[file], global_of("linecache", "cache")[file][2]
        shown = [(line, source[line - 1].strip()[:_MAX_SOURCE]) for line in lines]
        write("cell", file=file, number=int(number), lines=shown)
