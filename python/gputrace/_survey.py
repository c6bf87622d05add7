"""Searches a whole process for what keeps its blocks, and tells apart the ways of being kept.

A block counts for the first of these that reaches it: the program's variables, the libraries', a
stored traceback, an object that native code holds, and garbage. Nothing is collected or changed.
"""

import ctypes
import gc
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from types import FrameType, TracebackType
from typing import Any, Literal, NamedTuple

from gputrace import _roots, _torch
from gputrace._frames import is_harness, may_read_other_threads, stack_from, variables_of
from gputrace._heap import Search, Way
from gputrace._objects import global_of, name_of, named, package_of

_PUT_OFF = frozenset(map(id, (TracebackType, FrameType)))
# IPython puts these among the user's variables, and they lead to all of IPython.
_SHELLS_OWN = ("get_ipython", "exit", "quit")
_BACKWARD = ("_engine_run_backward", "backward", "grad")
_ADDRESSES = (int, ctypes.c_void_p, ctypes.c_uint64)
_PATIENCE = 10.0
_traceback_of = vars(BaseException)["__traceback__"].__get__

Stage = Literal["variable", "traceback", "garbage"]
_Scope = tuple[str, dict[str, Any]]


class Find(NamedTuple):
    address: int
    stage: Stage
    root: str
    # The keys of the way's first object are names.
    is_namespace: bool
    way: Way
    end: object


class Survey(Search):
    """Use it within `undisturbed()`."""

    def __init__(self, tensors: Iterable[int], numbers: Iterable[int]) -> None:
        super().__init__(tensors, numbers)
        self._names: dict[int, tuple[str, bool]] = {}
        self._finds: list[Find] = []
        # Tracebacks and frames, each with the batch that holds its parent. `None` once it is time.
        self._put_off: list[tuple[object, list[object]]] | None = []
        self._deadline = time.monotonic() + _PATIENCE

    def take(self, *, is_failing: bool) -> list[Find]:
        """With `is_failing`, the frames that the newest exception has left count as running."""
        scopes = [*_users_globals(), *_locals(is_failing)]
        # A loop's last `loss` is in its `history` too, and the list is the better answer.
        containers = [(name, _without_tensors(variables)) for name, variables in scopes]
        for each in (containers, scopes):
            self._follow("variable", scopes=each)
        for roots in _roots.in_order(_roots.Suspect()):
            if self.is_over:
                return self._finds
            if roots.is_harness:
                self.enter_harness()
            objects = [root for root in roots.objects if type(root[1]) is not FrameType]
            self._follow("variable", objects, roots.namespaces.items())
        self._follow_tracebacks()
        self._numbers.clear()
        if not self.is_over:
            self._follow_the_unreached()
        return self._finds

    def _follow(
        self,
        stage: Stage,
        objects: Iterable[tuple[str, object]] = (),
        scopes: Iterable[_Scope] = (),
    ) -> None:
        starts = [(*scope, True) for scope in scopes] + [(*root, False) for root in objects]
        for name, root, is_namespace in starts:
            self._names.setdefault(id(root), (name, is_namespace))
        self._note_finds(stage, self.run(root for _, root, _ in starts))

    def _note_finds(self, stage: Stage, addresses: set[int]) -> None:
        for address in filter(addresses.__contains__, self.found):
            if way := self.way_to(end := self.found[address]):
                root = self._names.get(id(way[0])) or (f"<{name_of(type(way[0]))}>", False)
                has_traceback = any(type(step) is TracebackType for step in way)
                known = "variable" if stage == "traceback" and not has_traceback else stage
                self._finds.append(Find(address, known, *root, way, end))

    def _follow_tracebacks(self) -> None:
        put_off, self._put_off = self._put_off or [], None
        self._follow("traceback", [("sys.last_traceback", global_of("sys", "last_traceback"))])
        for found, parents in put_off:
            if id(found) not in self._batches:
                self._batches[id(found)] = parents
                self._reached.append(found)
        self._follow("traceback", _handled_exceptions())

    def _follow_the_unreached(self) -> None:
        """As the garbage collector does: an object with more references than the others account
        for is held from outside, and what no such object leads to is garbage."""
        unreached = [found for found in gc.get_objects() if id(found) not in self._batches]
        unreached.append([])
        inner = Counter(map(id, gc.get_referents(*unreached)))
        counts = list(map(sys.getrefcount, unreached))
        pairs = zip(unreached, counts, strict=True)
        held = [found for found, count in pairs if count - counts[-1] > inner[id(found)]]
        self._note_finds("variable", self.run(held))
        # An instance of the program's own class says more than the tensor or the list in it.
        instances = (found for found in unreached if _is_instance(type(found)))
        for roots in (instances, unreached):
            self._note_finds("garbage", self.run(roots))

    def _expand(self, batch: list[object]) -> None:
        if self._put_off is not None and not _PUT_OFF.isdisjoint(map(id, map(type, batch))):
            for found in filter(_is_put_off, batch):
                if parents := self._batches.pop(id(found), None):
                    self._put_off.append((found, parents))
            batch = list(filterfalse(_is_put_off, batch))
        # A backward pass changes gradients and graphs without the GIL.
        while _is_backward_running() and not self.is_cut_short:
            time.sleep(0.001)
            self.is_cut_short = time.monotonic() > self._deadline
        if not self.is_cut_short:
            super()._expand(batch)


def _is_put_off(found: object) -> bool:
    return id(type(found)) in _PUT_OFF


def _is_instance(kind: type) -> bool:
    return package_of(kind) != "builtins" and not _torch.is_tensor(kind)


def _is_backward_running() -> bool:
    if not may_read_other_threads():
        return False
    codes = (frame.f_code for frame in sys._current_frames().values())
    return any(it.co_name in _BACKWARD and "/torch/autograd/" in it.co_filename for it in codes)


def _without_tensors(variables: dict[str, Any]) -> dict[str, Any]:
    kinds = ((name, type(value)) for name, value in variables.items())
    plain = {name for name, kind in kinds if issubclass(kind, _ADDRESSES) or _torch.is_tensor(kind)}
    return {name: value for name, value in variables.items() if name not in plain}


def _users_globals() -> Iterator[_Scope]:
    for module, variables in _roots.users_own().items():
        # IPython has `Out` as `_oh` too.
        names = sorted(variables, key=lambda name: name.startswith("_"))
        yield module, {name: variables[name] for name in names if name not in _SHELLS_OWN}


def _handled_exceptions() -> list[tuple[str, object]]:
    """Before Python 3.12, each is the middle of a triple."""
    handled: Iterable[Any] = sys._current_exceptions().values()
    errors = (error[1] if type(error) is tuple else error for error in handled)
    return [("<the exception being handled>", error) for error in errors if error is not None]


def _failing_frames() -> Iterator[FrameType]:
    errors = [error for _, error in _handled_exceptions()]
    last = [global_of("sys", "last_value")]
    # A prompt keeps an earlier command's exception there.
    for error in errors or ([] if global_of("sys", "ps1") else last):
        step = _traceback_of(error) if issubclass(type(error), BaseException) else None
        while step is not None:
            yield step.tb_frame
            step = step.tb_next


def _locals(is_failing: bool) -> list[_Scope]:
    """Those of the user's functions come first."""
    innermost = sys._current_frames().values() if may_read_other_threads() else ()
    frames = [frame for top in innermost for frame in stack_from(top) if not is_harness(frame)]
    frames += filterfalse(is_harness, _failing_frames() if is_failing else ())
    frames.sort(key=lambda frame: _roots.is_installed(frame.f_code.co_filename))
    return [(f"<locals of {it.f_code.co_name}>", named(variables_of(it))) for it in frames]
