"""Searches the heap for the objects that stand for given device addresses or pids.

The search follows references forwards from its roots, so `gc.freeze()` hides nothing from it. It
goes breadth first, so the way to each object is a shortest one. A heap can have millions of
objects, so they are handled in batches, by built-in functions that loop in C.
"""

import bisect
import contextlib
import ctypes
import gc
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress, filterfalse, repeat
from types import CodeType, FrameType, ModuleType, NoneType
from typing import Any

from gputrace import _torch
from gputrace._frames import is_harness, variables_of
from gputrace._objects import HARNESS, module_globals, name_of, package_of

# A search follows at most this many references. A limit in time would make verdicts depend on
# how busy the machine is.
MAX_REFERENCES = 30_000_000
# Only the start of a longer way is kept. An autograd graph can be many thousands of steps deep.
MAX_WAY = 64
# What the ledger uses for blocks that stand for a rise in a pool's count.
COUNTED_ADDRESS = 1

_PARENTS_IN_A_BATCH = 256
_CHILDREN_IN_A_BATCH = 65_536
# Handling a batch takes about as long as following this many references.
_COST_OF_A_BATCH = 32
_ATOMS = frozenset(map(id, (int, bool, float, complex, str, bytes, NoneType, CodeType)))
_POINTERS = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64)
_pointer_value = vars(ctypes._SimpleCData)["value"].__get__

# From a root to an object.
Way = tuple[Any, ...]
# Looks into an object of one class, and gives what it holds that the garbage collector cannot see.
_Reader = Callable[["Search", Any], list[object]]


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Within this, looking at the heap starts no collection and no override of PyTorch's."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with _torch.without_overrides():
            yield
    finally:
        if was_enabled:
            gc.enable()


class Search:
    """Use it within `undisturbed()`. It refers to all that it has seen, until it is dropped.

    `tensors` are the addresses of PyTorch's tensors, which only a tensor or a storage keeps.
    `numbers` are other addresses, and pids. An integer or a pointer can stand for those too.
    """

    def __init__(self, tensors: Iterable[int], numbers: Iterable[int]) -> None:
        self.found: dict[int, object] = {}
        self.is_cut_short = False
        self.references = 0
        self._tensors, self._numbers = set(tensors), set(numbers)
        self._sorted_numbers = sorted(self._numbers)
        self._avoided: Collection[int] = ()
        self._barred = HARNESS
        # Objects are known by their ids, so each is kept until the end: no id can come back.
        self._reached: list[object] = []
        self._next = 0
        self._globals = module_globals()
        # The batch that holds each object's parent, or `None` for a root. A module's globals count
        # as seen, or else any function would lead to all of them.
        self._batches: dict[int, list[object] | None]
        self._batches = dict.fromkeys(map(id, self._globals.values()))
        self._parents: dict[int, dict[int, object]] = {}
        self._ways: dict[int, Way] = {}
        # By the id of a class, since hashing a class can run its metaclass's code.
        self._classes: list[type] = []
        self._is_followed: dict[int, bool] = {}
        self._readers: dict[int, _Reader] = {}

    @property
    def is_over(self) -> bool:
        return self.is_cut_short or not (self._tensors or self._numbers)

    def run(self, roots: Iterable[object], avoided: Collection[int] = ()) -> set[int]:
        """Gives what it newly finds from the roots. It stays out of the `avoided` ids."""
        before, roots, self._avoided = set(self.found), list(roots), avoided
        for root in roots:
            if self._batches.get(id(root), roots) is None:
                del self._batches[id(root)]
        try:
            self._admit(roots, None)
            while self._next < len(self._reached) and not self.is_over:
                batch = self._reached[self._next : self._next + _PARENTS_IN_A_BATCH]
                self._next += len(batch)
                self._expand(batch)
        except Exception:
            # Above all `MemoryError`. What was not reached may hold anything that is missing.
            self.is_cut_short = True
        return self.found.keys() - before

    def enter_harness(self) -> None:
        """From now on the search follows pytest's own objects too."""
        self._barred = frozenset(["gputrace"])
        self._is_followed.clear()

    def stands_for(self, number: int) -> bool:
        """Whether an integer that equals a wanted number is taken for it. A subclass may doubt."""
        return True

    def way_to(self, found: object) -> Way:
        """At most `MAX_WAY` objects. It is empty if another thread has since undone a link."""
        unknown = []
        while id(found) not in self._ways:
            unknown.append(found)
            if (batch := self._batches[id(found)]) is None:
                way: Way = ()
                break
            if (found := self._parent_in(batch, found)) is None:
                return ()
        else:
            way = self._ways[id(found)]
        for step in reversed(unknown):
            way = self._ways[id(step)] = (*way, step) if len(way) < MAX_WAY else way
        return way

    def _parent_in(self, batch: list[object], child: object) -> object:
        if len(batch) == 1:
            return batch[0]
        if id(batch) not in self._parents:
            parents = self._parents[id(batch)] = {}
            for parent in reversed(batch):
                parents.update(dict.fromkeys(map(id, gc.get_referents(parent)), parent))
        return self._parents[id(batch)].get(id(child))

    def _expand(self, batch: list[object]) -> None:
        kinds = map(id, map(type, batch))
        for special in compress(batch, map(self._readers.__contains__, kinds)):
            if hidden := self._readers[id(type(special))](self, special):
                self._admit(hidden, [special])
        children = gc.get_referents(*batch)
        for start in range(0, len(children), _CHILDREN_IN_A_BATCH):
            if not self.is_over:
                self._admit(children[start : start + _CHILDREN_IN_A_BATCH], batch)

    def _admit(self, children: list[Any], batch: list[object] | None) -> None:
        self.references += len(children) + _COST_OF_A_BATCH
        self.is_cut_short |= self.references > MAX_REFERENCES
        if self._numbers:
            is_integer = map(operator.is_, map(type, children), repeat(int))
            self._match_integers(compress(children, is_integer), batch)
        kinds = list(map(id, map(type, children)))
        for kind in set(kinds).difference(self._is_followed):
            self._learn(type(children[kinds.index(kind)]))
        followed = list(compress(children, map(self._is_followed.__getitem__, kinds)))
        by_id = dict(zip(map(id, followed), followed, strict=True))
        unseen = filterfalse(self._batches.__contains__, by_id)
        fresh = dict.fromkeys(filterfalse(self._avoided.__contains__, unseen), batch)
        self._batches.update(fresh)
        self._reached.extend(map(by_id.__getitem__, fresh))

    def _match_integers(self, integers: Iterable[int], batch: list[object] | None) -> None:
        for integer in filter(self._numbers.__contains__, integers):
            if integer != COUNTED_ADDRESS:
                self._batches[id(integer)] = batch
                self._ways.pop(id(integer), None)
                if self.stands_for(integer):
                    self._note(integer, integer)

    def _note(self, number: int, found: object) -> None:
        if number in self._numbers:
            self._numbers.remove(number)
            self.found[number] = found

    def _learn(self, kind: type) -> None:
        self._classes.append(kind)
        is_end = id(kind) in _ATOMS or issubclass(kind, ModuleType)
        self._is_followed[id(kind)] = not is_end and package_of(kind) not in self._barred
        if reader := _reader_of(kind):
            self._readers[id(kind)] = reader

    def _read_storage(self, found: object) -> list[object]:
        if not (start := _torch.address_of(found)):
            return []
        if start in self._tensors:
            self._tensors.remove(start)
            self.found[start] = found
        elif self._numbers:
            # A tensor can view memory that its program mapped by itself, in many pieces.
            numbers, end = self._sorted_numbers, start + _torch.storage_bytes(found)
            first = bisect.bisect_left(numbers, start)
            for number in numbers[first : bisect.bisect_left(numbers, end, first)]:
                self._note(number, found)
        return []

    def _read_tensor(self, tensor: object) -> list[object]:
        return self._read_storage(tensor) + _torch.parts_of_tensor(tensor)

    def _read_pointer(self, pointer: object) -> list[object]:
        if (address := _pointer_value(pointer)) != COUNTED_ADDRESS:
            self._note(address, pointer)
        return []

    def _read_handle(self, handle: Any) -> list[object]:
        with contextlib.suppress(Exception):
            self._note(int(getattr(handle, "handle", handle)), handle)
        return []

    def _read_cupy_array(self, array: object) -> list[object]:
        self._note(COUNTED_ADDRESS, array)
        return []

    def _read_frame(self, frame: FrameType) -> list[object]:
        return [] if is_harness(frame) else list(variables_of(frame).values())


def _reader_of(kind: type) -> _Reader | None:
    package, name = package_of(kind), name_of(kind)
    if kind is FrameType:
        return Search._read_frame
    if issubclass(kind, _POINTERS):
        return Search._read_pointer
    if _torch.is_tensor(kind):
        return Search._read_tensor
    if _torch.is_storage(kind):
        return Search._read_storage
    if package == "cuda" and name.startswith(("CUdeviceptr", "CUmem", "Buffer")):
        return Search._read_handle
    if package == "cupy" and name == "ndarray":
        return Search._read_cupy_array
    if fields := _torch.node_fields(kind):
        return lambda _, node: _torch.parts_of_node(node, fields)
    return None
