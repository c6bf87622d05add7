"""Finds what holds a leak in this process, starting from what the user can change."""

import contextlib
import contextvars
import itertools
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from gputrace._collector import Collector
from gputrace._heap import Walk, address_in, is_harness, module_globals, users_modules
from gputrace._marks import mark
from gputrace._paths import steps
from gputrace._torch import describe, is_tensor

SECONDS = 5.0
_MAX_HOLDERS = 2

# Its root's name, and then the text and the object of each step.
Path = list[tuple[str, Any]]


def verdict_with_holders(
    collector: Collector, *, table: bool, **roots: object
) -> dict[str, Any] | None:
    """Waits for the verdict. If it is a leak of this process's, says what holds that."""
    verdict = collector.ask("verdict", wait=True, table=table)
    if verdict and (leaks := verdict.get("own_leaks")):
        # The heap is the program's, and may hold anything. The verdict does not depend on this.
        with contextlib.suppress(Exception):
            _explain(leaks, roots)
        return collector.ask("verdict", wait=False, table=table) or verdict
    return verdict


def _explain(leaks: list[dict[str, Any]], roots: dict[str, object]) -> None:
    wanted = {address for leak in leaks for address in leak["addresses"]}
    # A number that equals a tensor's address does not keep it.
    tensors = {address for leak in leaks if leak["are_tensors"] for address in leak["addresses"]}
    walk, paths = Walk(SECONDS), dict[int, Path]()
    for group in _root_groups(roots):
        names = {id(root): name for name, root in group}
        for found in walk.reach(root for _, root in group) if len(paths) < len(wanted) else ():
            address = None if type(found) is int and found in tensors else address_in(found)
            if address in wanted and address not in paths:
                way = walk.way_to(found)
                texts = [names[id(way[0])], *steps(way, is_namespace=type(way[0]) is dict)]
                paths[address or 0] = list(zip(texts, way, strict=True))
                if len(paths) == len(wanted):
                    break
    for leak in leaks:
        lines = _describe([paths[address] for address in leak["addresses"] if address in paths])
        if not lines and walk.is_cut_short:
            lines = [f"its holder was not found within {SECONDS:g} s"]
        elif not lines and leak["are_tensors"]:
            lines = ["no path to it was found; native code or pytest's own objects may hold it"]
        if lines:
            mark("explain", addresses=leak["addresses"][:1], text="\n".join(lines))


def _root_groups(given: dict[str, object]) -> Iterator[list[tuple[str, object]]]:
    """The user's own modules and the running threads, and only then the libraries."""
    own = users_modules()
    roots = [(name, root) for name, root in given.items() if root is not None]
    context = [
        (f"<context {key.name}>", value) for key, value in contextvars.copy_context().items()
    ]
    yield [*own.items(), *roots, *context, *_threads()]
    yield [(name, space) for name, space in module_globals().items() if name not in own]


def _threads() -> list[tuple[str, object]]:
    """Our own frames stay out: a frame that referred to itself would outlive the search."""
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    innermost = sys._current_frames() | {threading.get_ident(): sys._getframe(1)}
    return [
        (f"<thread {names.get(ident, ident)}>", frame)
        for ident, top in innermost.items()
        for frame, _ in traceback.walk_stack(top)
        if not is_harness(frame)
    ]


def _describe(paths: list[Path]) -> list[str]:
    """A line for each of the first few roots. `paths` come largest first."""
    by_root: dict[str, list[Path]] = {}
    for path in paths:
        by_root.setdefault("".join(text for text, _ in path[:2]), []).append(path)
    lines = [_describe_together(group) for group in list(by_root.values())[:_MAX_HOLDERS]]
    if len(by_root) > _MAX_HOLDERS:
        lines[-1] += f"; and {len(by_root) - _MAX_HOLDERS} more holders"
    return lines


def _describe_together(paths: list[Path]) -> str:
    largest = paths[0]
    columns = zip(*paths, strict=False)
    is_shared = (all(found is column[0][1] for _, found in column) for column in columns)
    shared = len(list(itertools.takewhile(bool, is_shared)))
    while shared > 1 and not largest[shared - 1][0]:
        shared -= 1
    expression = "".join(text for text, _ in largest[:shared])
    tensor = describe(largest[-1][1]) if is_tensor(largest[-1][1]) else None
    if len(paths) == 1 or shared == 0:
        return f"kept by {expression}" + (f", a {tensor} tensor" if tensor else "")
    contents = f"{len(paths)} tensors, the largest {tensor}" if tensor else f"{len(paths)} of them"
    return f"kept by {expression}, a {type(largest[shared - 1][1]).__name__} with {contents}"
