"""Finds which of a test's blocks a wider fixture's value refers to. It only reads."""

import contextlib
import ctypes
import gc
from collections import deque
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

MAX_OBJECTS = 200_000
# Through these, everything in the process can be reached.
_OPAQUE = (ModuleType, type, FrameType, CodeType, str, bytes, float)
_HARNESS = ("_pytest", "pluggy", "xdist", "logging")
_POINTERS = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64)


def kept_by(value: object, owner: type | None, blocks: list[dict[str, Any]]) -> set[int]:
    """The addresses that `value` or the class `owner` refers to, or that its native code took."""
    wanted = {block["address"] for block in blocks}
    methods = _methods(type(value))
    kept = {block["address"] for block in blocks if tuple(block["caller"] or ()) in methods}
    for address in _addresses([value, *(vars(owner).values() if owner else ())]):
        if address in wanted:
            kept.add(address)
            if kept == wanted:
                break
    return kept


def _methods(kind: type) -> set[tuple[str, str]]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    codes = (member.__code__ for member in members if type(member) is FunctionType)
    return {(code.co_filename, code.co_name) for code in codes}


def _addresses(roots: list[object]) -> Iterator[int]:
    queue, seen = deque(roots), set[int]()
    while queue and len(seen) < MAX_OBJECTS:
        found: Any = queue.popleft()
        # By its type, since `isinstance` would run a proxy's code.
        kind = type(found)
        package = str(getattr(kind, "__module__", "")).partition(".")[0]
        if id(found) in seen or issubclass(kind, _OPAQUE) or package in _HARNESS:
            continue
        seen.add(id(found))
        if kind is int:
            yield found
        elif issubclass(kind, _POINTERS):
            yield found.value or 0
        elif kind is FunctionType:
            queue.extend(found.__closure__ or ())
        else:
            if package == "cuda" and kind.__name__.startswith(("CUdeviceptr", "CUmem", "Buffer")):
                with contextlib.suppress(TypeError, ValueError):
                    yield int(getattr(found, "handle", found))
            queue.extend(gc.get_referents(found))
