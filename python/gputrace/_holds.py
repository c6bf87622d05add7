"""Groups many ways through the heap under one expression, such as `__main__.history[*].<graph>`."""

import functools
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from gputrace import _torch
from gputrace._heap import Way
from gputrace._objects import attributes_of, global_of
from gputrace._paths import steps
from gputrace._survey import Find

# Spelling a way takes a look at each item of each list on it.
_MAX_GROUPS = 200
_MAX_PATH = 300
_COLLECTIONS = (list, tuple, deque, dict, set, frozenset)
_CACHE = type(functools.cache(int))
_cache_info = vars(_CACHE)["cache_info"]
_maxlen_of = vars(deque)["maxlen"].__get__


class Hold(NamedTuple):
    how: str
    path: str
    # How many objects the expression stands for.
    objects: int
    addresses: set[int]


def group(finds: Iterable[Find], sizes: Mapping[int, int]) -> list[Hold]:
    """The largest first."""
    is_node: dict[int, bool] = {}
    cut: list[Find] = []
    children: dict[int, set[int]] = defaultdict(set)
    for find in finds:
        for kind in map(type, find.way):
            if id(kind) not in is_node:
                is_node[id(kind)] = bool(_torch.node_fields(kind))
        nodes = (at for at, step in enumerate(find.way) if is_node[id(type(step))])
        # The inside of a graph is nothing that the user can change.
        if (first := next(nodes, None)) is not None:
            find = find._replace(way=find.way[: first + 1], end=None)
        cut.append(find)
        for parent, child in pairwise(find.way):
            children[id(parent)].add(id(child))
    alike: dict[tuple[int, ...], list[Find]] = defaultdict(list)
    for find in cut:
        alike[_shape(find, children)].append(find)
    groups = sorted(alike.values(), key=lambda finds: -sum(sizes[it.address] for it in finds))
    holds: dict[tuple[str, str], Hold] = {}
    for each in groups[:_MAX_GROUPS]:
        how, path = _how(each[0]), _spell(each[0], each[-1])
        before = holds.get((how, path), Hold(how, path, 0, set()))
        objects = before.objects + len({id(find.way[-1]) for find in each})
        holds[how, path] = Hold(how, path, objects, before.addresses | {it.address for it in each})
    return list(holds.values())


def _shape(find: Find, children: Mapping[int, set[int]]) -> tuple[int, ...]:
    """The objects up to the first collection that several ways go through, then their classes."""
    way = find.way
    start = 1 if find.is_namespace else 0
    forks = (at for at in range(start, len(way)) if len(children.get(id(way[at]), ())) > 1)
    shared = next((at + 1 for at in forks if _is_collection(way, at)), len(way))
    shared = 0 if find.stage == "garbage" else shared
    return (*map(id, way[:shared]), *(id(type(step)) for step in way[shared:]))


def _is_collection(way: Way, at: int) -> bool:
    kind = type(way[at])
    is_attributes = at > 0 and kind is dict and attributes_of(way[at - 1]) is way[at]
    return kind is _CACHE or (issubclass(kind, _COLLECTIONS) and not is_attributes)


def _spell(first: Find, last: Find) -> str:
    one, other = (steps(find.way, is_namespace=find.is_namespace) for find in (first, last))
    texts = [
        text if text == twin else "[*]" if text.startswith("[") else ".*"
        for text, twin in zip(one, other, strict=True)
    ]
    is_whole = first.end is None or first.way[-1] is first.end
    return (first.root + "".join(texts))[:_MAX_PATH] + ("" if is_whole else "...")


def _how(find: Find) -> str:
    parameter = global_of("torch.nn.parameter", "Parameter")
    if find.stage != "variable":
        return find.stage
    if any(map(_has_limit, find.way)):
        return "bounded"
    if find.end is None:
        return "graph"
    return "parameter" if parameter and issubclass(type(find.end), parameter) else "variable"


def _has_limit(found: object) -> bool:
    if type(found) is _CACHE:
        return _cache_info(found).maxsize is not None
    return issubclass(type(found), deque) and _maxlen_of(found) is not None
