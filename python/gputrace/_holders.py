"""Says what holds a leak in this process."""

import contextlib
import itertools
from dataclasses import dataclass
from typing import Any

from gputrace import _roots, _torch
from gputrace._collector import Collector
from gputrace._heap import Search, Way, undisturbed
from gputrace._marks import mark
from gputrace._objects import name_of
from gputrace._paths import steps
from gputrace._roots import Suspect

_NO_HOLDER = (
    "no variable was found to refer to it; native code may hold it, or a cycle within PyTorch,"
    " as after an in-place write to a tensor that autograd has saved"
)
_MAX_HOLDERS = 2


@dataclass(eq=False)
class _Path:
    root: str
    is_namespace: bool
    way: Way
    # The way stops short of it if it is very long.
    end: object


def verdict_with_holders(
    collector: Collector, suspect: Suspect, *, table: bool
) -> dict[str, Any] | None:
    """Waits for the verdict. If it is a leak of this process's, says what holds that."""
    verdict = collector.ask("verdict", wait=True, table=table)
    if verdict and (leaks := verdict.get("own_leaks")):
        # The heap is the program's, and may hold anything. A leak stands without its holder.
        with contextlib.suppress(Exception), undisturbed():
            _explain(leaks, suspect)
        # The settings may allow that holder, so this answer can be clean.
        if (explained := collector.ask("verdict", wait=False, table=table)) is not None:
            return explained
    return verdict


def _explain(leaks: list[dict[str, Any]], suspect: Suspect) -> None:
    search = Search(
        (address for leak in leaks if leak["are_tensors"] for address in leak["addresses"]),
        (address for leak in leaks if not leak["are_tensors"] for address in leak["addresses"]),
    )
    paths: dict[int, _Path] = {}
    for roots in _roots.in_order(suspect):
        if roots.is_harness:
            search.enter_harness()
        paths |= _follow(search, roots)
        # The libraries are most of the heap, and a leak needs no more than one holder.
        is_named = all(not paths.keys().isdisjoint(leak["addresses"]) for leak in leaks)
        if search.is_over or (is_named and roots.is_last_of_users):
            break
    for leak in leaks:
        lines = _describe([paths[address] for address in leak["addresses"] if address in paths])
        if not lines and search.is_cut_short:
            lines = [f"the search for its holder stopped after {search.references:,} references"]
        elif not lines and leak["are_tensors"]:
            lines = [_NO_HOLDER]
        if lines:
            mark("explain", addresses=leak["addresses"][:1], text="\n".join(lines))


def _follow(search: Search, roots: _roots.Roots) -> dict[int, _Path]:
    starts = [*roots.namespaces.items(), *roots.objects]
    names = {id(root): name for name, root in reversed(starts)}
    spaces = set(map(id, roots.namespaces.values()))
    paths = {}
    for address in search.run((root for _, root in starts), roots.avoided):
        if way := search.way_to(end := search.found[address]):
            paths[address] = _Path(names[id(way[0])], id(way[0]) in spaces, way, end)
    return paths


def _describe(paths: list[_Path]) -> list[str]:
    """A line for each of the first few variables. `paths` come largest first."""
    by_variable: dict[tuple[int, ...], dict[int, _Path]] = {}
    for path in paths:
        is_scope = path.is_namespace or path.root.startswith(("self", "<thread"))
        variable = tuple(map(id, path.way[: 2 if is_scope else 1]))
        by_variable.setdefault(variable, {}).setdefault(id(path.end), path)
    groups = [list(group.values()) for group in by_variable.values()]
    lines = [_describe_together(group) for group in groups[:_MAX_HOLDERS]]
    if len(groups) > _MAX_HOLDERS:
        lines[-1] += f"; and {len(groups) - _MAX_HOLDERS} more holders"
    return lines


def _describe_together(paths: list[_Path]) -> str:
    largest = paths[0]
    columns = zip(*(path.way for path in paths), strict=False)
    is_shared = (all(found is column[0] for found in column) for column in columns)
    way = largest.way[: len(list(itertools.takewhile(bool, is_shared)))]
    texts = [largest.root, *steps(way, is_namespace=largest.is_namespace)]
    while not texts[-1]:
        texts.pop()
    expression = "".join(texts)
    tensor = _torch.describe(largest.end) if _torch.is_tensor(type(largest.end)) else None
    if len(paths) == 1:
        is_whole = way[-1] is largest.end or texts[-1] == ".<graph>"
        expression += "" if is_whole else "..."
        return f"kept by {expression}" + (f", a {tensor} tensor" if tensor else "")
    contents = f"{len(paths)} tensors, the largest {tensor}" if tensor else f"{len(paths)} of them"
    return f"kept by {expression}, a {name_of(type(way[len(texts) - 1]))} with {contents}"
