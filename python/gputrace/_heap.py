"""Walks the heap forwards, which works when it is frozen, and runs none of the program's code."""

import contextlib
import ctypes
import gc
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

# What the ledger uses for blocks that stand for a rise in a pool's count.
COUNTED_ADDRESS = 1

_LEAVES = (ModuleType, CodeType, str, bytes, float)
# Through these packages' objects, everything in the process can be reached.
_HARNESS = frozenset(["_pytest", "pluggy", "xdist", "execnet", "gputrace"])
_POINTERS = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64)
_monotonic = time.monotonic


def package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


class Walk:
    """Breadth first, so that the way back from any object is a shortest one."""

    def __init__(self, seconds: float, *, into_classes: bool) -> None:
        self.deadline = _monotonic() + seconds
        self.is_cut_short = False
        self._leaves = _LEAVES if into_classes else (*_LEAVES, type)
        # A module's globals are reached from that module alone.
        self._parents: dict[int, object] = dict.fromkeys(map(id, module_globals().values()))

    def reach(self, roots: Iterable[object]) -> Iterator[Any]:
        queue = deque(roots)
        self._parents.update(dict.fromkeys(map(id, queue)))
        while queue and not self.is_cut_short:
            found = queue.popleft()
            yield found
            for child in _children(found):
                # By its type, since `isinstance` would run a proxy's code.
                if id(child) not in self._parents and not issubclass(type(child), self._leaves):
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
        is_harness = str(found.f_globals.get("__name__")).partition(".")[0] in _HARNESS
        return [] if is_harness or found.f_locals is found.f_globals else [*found.f_locals.values()]
    if package_of(kind) in _HARNESS:
        return []
    referents = gc.get_referents(found)
    if is_tensor(found):
        with _plainly():
            referents.append(found.grad if found.is_leaf else None)
    return referents


def is_tensor(found: object) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return isinstance(tensor, type) and issubclass(type(found), tensor)


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """Past a tensor subclass's own code. One with no storage raises."""
    with sys.modules["torch"]._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
        yield


def number_in(found: Any) -> int | None:
    """The device address, or the pid, that the object is or wraps."""
    kind = type(found)
    if kind is int:
        return int(found)
    if issubclass(kind, _POINTERS):
        return int(found.value or 0)
    package = package_of(kind)
    if is_tensor(found) or (package == "torch" and kind.__name__ == "UntypedStorage"):
        with _plainly():
            return int((found.untyped_storage() if is_tensor(found) else found).data_ptr())
    elif package == "cuda" and kind.__name__.startswith(("CUdeviceptr", "CUmem", "Buffer")):
        with contextlib.suppress(TypeError, ValueError):
            return int(getattr(found, "handle", found))
    return None


def address_in(found: object) -> int | None:
    """As `number_in`, where a CuPy array stands for its pool's count, and a plain 1 does not."""
    if package_of(type(found)) == "cupy" and type(found).__name__ == "ndarray":
        return COUNTED_ADDRESS
    number = number_in(found)
    return None if number == COUNTED_ADDRESS else number


def describe_tensor(tensor: Any) -> str:
    with _plainly():
        return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
    return "a tensor"
