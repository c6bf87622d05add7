"""Writes marks into this process's log, through the preloaded library."""

import ctypes
import os
from json import JSONEncoder

# As it was at start-up: tests clear and patch the environment.
DIRECTORY = os.environ.get("GPUTRACE_DIR", "")

# PyDLL keeps the GIL, so a mark never hands it to another thread.
_process = ctypes.PyDLL(None)
_mark = getattr(_process, "gputrace_mark", None)
_launched = getattr(_process, "gputrace_launched", None)
_encode = JSONEncoder(ensure_ascii=False).encode


def is_traced() -> bool:
    """Whether libgputrace.so is preloaded in this process."""
    return _mark is not None


def has_driver() -> bool:
    """Whether this process is traced, and has used the GPU."""
    return _mark is not None and bool(_process.gputrace_has_driver())


def has_left_nothing() -> bool:
    """Whether the library is sure that no process has left memory since the last call."""
    return _mark is not None and bool(_process.gputrace_left_nothing())


def note_launch(pid: int) -> None:
    """Records the caller's stack as the one that started that child."""
    if _launched is not None:
        _launched(pid)


def write(kind: str, /, **fields: object) -> None:
    if _mark is not None:
        # An unpaired surrogate, as in a name made from a file's, is not valid in JSON.
        _mark(_encode({"mark": kind, **fields}).encode(errors="replace"))
