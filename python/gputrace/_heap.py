"""Walks the heap forwards, which works when it is frozen, and runs none of the program's code."""

import contextlib
import ctypes
import gc
import inspect
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from gputrace import _torch

# What the ledger uses for blocks that stand for a rise in a pool's count.
COUNTED_ADDRESS = 1

_LEAVES = (ModuleType, CodeType, str, bytes, float)
# Through these packages' objects, everything in the process can be reached.
_HARNESS = frozenset(["_pytest", "pluggy", "xdist", "execnet", "gputrace"])
_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3")
_POINTERS = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64)
_monotonic = time.monotonic


def package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


class Walk:
    """Breadth first, so that the way back from any object is a shortest one."""

    def __init__(self, seconds: float) -> None:
        self.deadline = _monotonic() + seconds
        self.is_cut_short = False
        # Some objects exist only for the walk, and their ids must not come back meanwhile.
        self._reached: list[object] = []
        # A module's globals are reached from that module alone.
        self._parents: dict[int, object] = dict.fromkeys(map(id, module_globals().values()))

    def reach(self, roots: Iterable[object]) -> Iterator[Any]:
        queue = deque(roots)
        self._parents.update(dict.fromkeys(map(id, queue)))
        while queue and not self.is_cut_short:
            found = queue.popleft()
            self._reached.append(found)
            yield found
            for child in _children(found):
                # By its type, since `isinstance` would run a proxy's code.
                if id(child) not in self._parents and not issubclass(type(child), _LEAVES):
                    self._parents[id(child)] = found
                    queue.append(child)
            self.is_cut_short = _monotonic() > self.deadline

    def way_to(self, found: object) -> list[Any]:
        """From its root to the object."""
        way = [found]
        while (parent := self._parents[id(way[-1])]) is not None:
            way.append(parent)
        return way[::-1]


def module_globals() -> dict[str, dict[str, Any]]:
    modules = [item for item in list(sys.modules.items()) if issubclass(type(item[1]), ModuleType)]
    return {name: object.__getattribute__(module, "__dict__") for name, module in modules}


def users_modules() -> dict[str, dict[str, Any]]:
    files = {name: (space.get("__file__"), space) for name, space in module_globals().items()}
    return {
        name: space
        for name, (file, space) in sorted(files.items())
        if type(file) is str and not any(part in file for part in _INSTALLED)
    }


def _children(found: Any) -> Iterable[object]:
    kind = type(found)
    if kind is FunctionType:
        return [
            *(found.__closure__ or ()),
            found.__defaults__,
            found.__kwdefaults__,
            found.__dict__,
        ]
    if kind is FrameType:
        return [] if is_harness(found) else [*locals_of(found).values()]
    if package_of(kind) in _HARNESS:
        return []
    return [*gc.get_referents(found), *_torch.parts_of(found)]


def is_harness(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _HARNESS


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A function's variables. Before Python 3.13, reading them leaves a copy in the frame."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    left = frame.f_locals
    variables = dict(left)
    # The frame's reference, ours and the argument's: the program has not kept its `locals()`.
    if type(left) is dict and sys.getrefcount(left) <= 3:
        left.clear()
    return variables


def number_in(found: Any) -> int | None:
    """The device address, or the pid, that the object is or wraps."""
    kind = type(found)
    if kind is int:
        return int(found)
    if issubclass(kind, _POINTERS):
        return int(found.value or 0)
    package = package_of(kind)
    if package == "cuda" and kind.__name__.startswith(("CUdeviceptr", "CUmem", "Buffer")):
        with contextlib.suppress(TypeError, ValueError):
            return int(getattr(found, "handle", found))
    return _torch.address_of(found)


def address_in(found: object) -> int | None:
    """As `number_in`, where a CuPy array stands for its pool's count, and a plain 1 does not."""
    if package_of(type(found)) == "cupy" and type(found).__name__ == "ndarray":
        return COUNTED_ADDRESS
    number = number_in(found)
    return None if number == COUNTED_ADDRESS else number
