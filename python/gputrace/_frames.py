"""Reads a function's variables and leaves its frame as it was.

Before Python 3.13, `frame.f_locals` copies the variables into a dictionary that stays in the frame.
That keeps their values alive. Under `settrace` or `setprofile` the interpreter also writes the
dictionary back, so any change to it changes the variables. Nothing here reads `f_locals`.
"""

import contextlib
import ctypes
import gc
import inspect
import sys
from collections.abc import Iterator
from types import CellType, FrameType

from gputrace._objects import HARNESS

_WORD = ctypes.sizeof(ctypes.c_void_p)


def is_harness(frame: FrameType) -> bool:
    module = dict.get(frame.f_globals, "__name__")
    return type(module) is str and module.partition(".")[0] in HARNESS


def may_read_other_threads() -> bool:
    """Without the GIL, reading a frame that another thread is running can crash the process."""
    has_gil: bool = getattr(sys, "_is_gil_enabled", lambda: True)()
    return has_gil or len(sys._current_frames()) == 1


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def variables_of(frame: FrameType) -> dict[str, object]:
    """Empty for the frame of a module or a class, and for one that cannot be read safely."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED or not _is_readable(frame):
        return {}
    variables = {}
    for slot, name in enumerate(_slot_names(frame)):
        # Either error means that the variable has no value.
        with contextlib.suppress(NameError, ValueError):
            variables[name] = content_of(_read(frame, slot, name))
    return variables


def content_of(value: object) -> object:
    """What a closure's cell holds, or else the value itself."""
    return next(iter(gc.get_referents(value)), None) if type(value) is CellType else value


def _is_readable(frame: FrameType) -> bool:
    # A frame shows its code to the garbage collector only once it has finished.
    return (
        may_read_other_threads()
        or any(held is frame.f_code for held in gc.get_referents(frame))
        or frame in stack_from(sys._getframe(1))
    )


def _slot_names(frame: FrameType) -> tuple[str, ...]:
    code = frame.f_code
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):
        # An argument that a closure uses has one slot, where Python 3.10 gave it two.
        cells = tuple(name for name in cells if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


# Each of these finds the slot and takes a reference within one call that holds the GIL, so the
# frame's thread cannot return or assign in between.
if sys.version_info >= (3, 12):
    _get_variable = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(
        ("PyFrame_GetVar", ctypes.pythonapi)
    )

    def _read(frame: FrameType, slot: int, name: str) -> object:
        return _get_variable(frame, name)

elif sys.version_info >= (3, 11):
    # `PyFrameObject.f_frame` follows `f_back`, and `localsplus` is the tenth word of its target.
    _F_FRAME, _LOCALSPLUS = object.__basicsize__ + _WORD, 9
    _Slots = ctypes.POINTER(ctypes.py_object)

    def _read(frame: FrameType, slot: int, name: str) -> object:
        return _Slots.from_address(id(frame) + _F_FRAME)[_LOCALSPLUS + slot]

else:
    # `f_localsplus` is the last field of `PyFrameObject`.
    _F_LOCALSPLUS = FrameType.__basicsize__ - _WORD

    def _read(frame: FrameType, slot: int, name: str) -> object:
        return ctypes.py_object.from_address(id(frame) + _F_LOCALSPLUS + slot * _WORD).value
