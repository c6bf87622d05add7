"""Spells a way through the heap as an expression, such as `tests.test_a.kept['logits']`."""

import contextlib
import functools
import itertools
from collections import deque
from types import CellType, FrameType, FunctionType, MemberDescriptorType, TracebackType
from typing import Any

from gputrace._heap import locals_of
from gputrace._torch import is_node, is_tensor

# A torch.nn.Module shows the entries of these as its own attributes.
_MODULE_TABLES = (".", "._modules", "._parameters", "._buffers")
_CACHE = type(functools.cache(int))


def steps(way: list[Any], *, is_namespace: bool) -> list[str]:
    """The text for each link. `is_namespace` says that the first object's keys are names."""
    texts: list[str] = []
    for parent, child in itertools.pairwise(way):
        if [text for text in texts if text][-1:] == [".<cache>"] and _is_in_cache(parent, way):
            texts.append("")
            continue
        text = _link(parent, child, is_namespace)
        is_namespace = text in _MODULE_TABLES and issubclass(type(child), dict)
        texts.append("" if is_namespace else text)
    return texts


def _is_in_cache(found: object, way: list[Any]) -> bool:
    """Whether it is the cache's table or one of that table's links."""
    before = way[_key_of(enumerate(way), found) - 1]
    is_table = type(found) is dict and type(before) is _CACHE
    return is_table or type(found).__name__ == "_lru_list_elem"


def _key_of(entries: Any, child: object) -> Any:
    return next((key for key, value in list(entries) if value is child), ...)


def _link(parent: Any, child: object, is_namespace: bool) -> str:
    kind = type(parent)
    if issubclass(kind, dict) and (key := _key_of(dict.items(parent), child)) is not ...:
        shown = repr(key)[:40] if type(key) in (str, int, bool) else "..."
        return f".{key}" if is_namespace and type(key) is str else f"[{shown}]"
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            return f"[{_key_of(enumerate(sequence.__iter__(parent)), child)}]"
    if kind in (CellType, TracebackType):
        return ""
    if is_node(parent) or (is_node(child) and is_tensor(parent)):
        return "" if is_node(parent) else ".<graph>"
    if kind is _CACHE:
        return ".<cache>"
    if kind is FrameType:
        return f".<locals of {parent.f_code.co_name}>.{_key_of(locals_of(parent).items(), child)}"
    if kind is FunctionType and type(child) is CellType:
        cells = zip(parent.__code__.co_freevars, parent.__closure__, strict=True)
        return f".<closure>.{_key_of(cells, child)}"
    if (frame := _frame_of(parent)) is not None:
        return "" if child is frame else _link(frame, child, False)
    return _attribute(parent, child)


def _frame_of(found: Any) -> FrameType | None:
    names = {"generator": "gi_frame", "coroutine": "cr_frame", "async_generator": "ag_frame"}
    name = names.get(type(found).__name__) if type(found).__module__ == "builtins" else None
    return getattr(found, name) if name else None


def _attribute(parent: Any, child: object) -> str:
    if issubclass(type(parent), type) and type(child) is dict:
        return "."
    with contextlib.suppress(AttributeError):
        own = object.__getattribute__(parent, "__dict__")
        if own is child:
            return "."
        if (name := _key_of(own.items(), child)) is not ...:
            return f".{name}"
    members = (item for base in type(parent).__mro__ for item in vars(base).items())
    slots = [name for name, member in members if type(member) is MemberDescriptorType]
    builtin = ["__traceback__", "__context__", "__cause__", "args", "__defaults__", "__self__"]
    for name in [*slots, *builtin, *(["grad"] if is_tensor(parent) else [])]:
        with contextlib.suppress(AttributeError):
            if object.__getattribute__(parent, name) is child:
                return f".{name}"
    return f".<in {type(parent).__name__}>"
