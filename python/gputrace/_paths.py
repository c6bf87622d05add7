"""Spells a way through the heap as an expression, such as `tests.test_a.kept['logits']`."""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from types import (
    AsyncGeneratorType,
    CellType,
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    TracebackType,
)
from typing import Any

from gputrace import _torch
from gputrace._frames import content_of, variables_of
from gputrace._objects import attributes_of, members_of, name_of

# A torch.nn.Module shows the entries of these as its own attributes.
_MODULE_TABLES = (".", "._modules", "._parameters", "._buffers")
_CACHE = type(functools.cache(int))
_RESUMABLE = ((GeneratorType, "gi"), (CoroutineType, "cr"), (AsyncGeneratorType, "ag"))
_BUILT_IN_FIELDS = (
    (BaseException, ("__traceback__", "__context__", "__cause__", "args")),
    (FunctionType, ("__defaults__", "__kwdefaults__")),
)


def steps(way: Sequence[Any], *, is_namespace: bool) -> list[str]:
    """The text for each link. `is_namespace` says that the first object's keys are names."""
    texts: list[str] = []
    for before, (parent, child) in zip((None, *way), itertools.pairwise(way), strict=False):
        if _is_in_cache(before, parent):
            text = ""
        elif type(before) is FunctionType and parent is before.__closure__:
            cells = zip(before.__code__.co_freevars, parent or (), strict=True)
            text = f".{_key_of(cells, child)}"
        else:
            text = _link(parent, child, is_namespace)
        is_namespace = text in _MODULE_TABLES and issubclass(type(child), dict)
        texts.append("" if is_namespace else text)
    return texts


def _is_in_cache(before: object, found: object) -> bool:
    """Whether it is the table of a `functools` cache, or one of that table's links."""
    is_table = type(found) is dict and type(before) is _CACHE and found is not attributes_of(before)
    return is_table or name_of(type(found)) == "_lru_list_elem"


def _key_of(entries: Iterable[tuple[Any, object]], child: object) -> Any:
    return next((key for key, value in list(entries) if value is child), ...)


def _link(parent: Any, child: object, is_namespace: bool) -> str:
    kind = type(parent)
    if issubclass(kind, dict) and (key := _key_of(dict.items(parent), child)) is not ...:
        is_plain = type(key) is str or type(key) is bool or (type(key) is int and abs(key) < 1e40)
        shown = repr(key)[:40] if is_plain else "..."
        return f".{key}" if is_namespace and type(key) is str else f"[{shown}]"
    for sequence in (list, tuple, deque):
        items = sequence.__iter__(parent) if issubclass(kind, sequence) else ()
        if (index := _key_of(enumerate(items), child)) is not ...:
            return f"[{index}]"
    if kind is CellType or kind is TracebackType or _torch.node_fields(kind):
        return ""
    if _torch.is_tensor(kind) and _torch.node_fields(type(child)):
        return ".<graph>"
    if kind is _CACHE and child is not attributes_of(parent):
        return ".<cache>"
    if kind is FunctionType and child is parent.__closure__:
        return ".<closure>"
    if kind is FrameType:
        return _variable(parent.f_code.co_name, parent, child)
    for resumable, prefix in _RESUMABLE:
        if kind is resumable:
            code, frame = getattr(parent, f"{prefix}_code"), getattr(parent, f"{prefix}_frame")
            return "" if child is frame else _variable(code.co_name, frame, child)
    return _attribute(parent, child)


def _variable(function: str, frame: FrameType | None, child: object) -> str:
    name = _key_of(variables_of(frame).items(), content_of(child)) if frame else ...
    if name is not ...:
        return f".<locals of {function}>.{name}"
    # A finished frame keeps its caller's.
    return "" if type(child) is FrameType else f".<locals of {function}>"


def _attribute(parent: Any, child: object) -> str:
    kind = type(parent)
    if child is kind:
        return ".__class__"
    if issubclass(kind, type):
        return "." if type(child) is dict else f".<in {name_of(parent)}>"
    if (own := attributes_of(parent)) is child:
        return "."
    if own is not None and type(name := _key_of(dict.items(own), child)) is str:
        return f".{name}"
    fields = [item for item in members_of(kind) if type(item[1]) is MemberDescriptorType]
    for base, names in _BUILT_IN_FIELDS:
        fields += [(name, vars(base)[name]) for name in names if issubclass(kind, base)]
    for name, field in fields:
        with contextlib.suppress(AttributeError, TypeError):
            if field.__get__(parent) is child:
                return f".{name}"
    if _torch.is_tensor(kind) and _torch.gradient_of(parent) is child:
        return ".grad"
    return f".<in {name_of(kind)}>"
