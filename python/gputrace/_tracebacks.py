"""The frames that a test's exceptions keep alive."""

import contextlib
import dis
import inspect
import sys
import traceback
from types import FrameType

_LAST_EXCEPTION = ("last_exc", "last_type", "last_value", "last_traceback")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def frames_of(errors: list[BaseException]) -> list[FrameType]:
    """Those of the exceptions, and of their causes and members."""
    seen: dict[int, BaseException] = {}
    waiting = list(errors)
    while waiting:
        error = waiting.pop()
        seen[id(error)] = error
        is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
        members = getattr(error, "exceptions", ()) if is_group else ()
        linked = [error.__cause__, error.__context__, *members]
        waiting.extend(other for other in linked if other is not None and id(other) not in seen)
    frames = {
        frame for error in seen.values() for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    return list(frames)


def let_go_of(errors: list[BaseException]) -> None:
    """Empties the list, pytest's note of the last exception, and every finished frame."""
    for name in _LAST_EXCEPTION:
        vars(sys).pop(name, None)
    # A frame keeps its callers', which for a unittest case have the instance.
    callers = {caller for frame in frames_of(errors) for caller, _ in traceback.walk_stack(frame)}
    for frame in callers:
        if not _may_be_suspended(frame):
            # A frame that is still running refuses.
            with contextlib.suppress(RuntimeError):
                frame.clear()
                # Before Python 3.13, reading this is what empties the copy from an earlier read.
                frame.f_locals  # noqa: B018
    errors.clear()


def _may_be_suspended(frame: FrameType) -> bool:
    """Clearing such a frame would close its generator, which may be a fixture's background task."""
    code, at = frame.f_code, max(frame.f_lasti, 0)
    is_at_yield = any(
        dis.opname[code].startswith("YIELD") for code in code.co_code[at : at + 4 : 2]
    )
    return bool(code.co_flags & _RESUMABLE) and is_at_yield
