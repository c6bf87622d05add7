"""Reads classes, instances and modules without running any of the program's code.

A class can redefine `__dict__`, `__class__` or any attribute, and its metaclass can redefine `==`,
`hash` and `__name__`. So the search never uses `isinstance`, `getattr` or `in` on what it finds,
and asks the interpreter's own descriptors instead.
"""

import ctypes
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

# Through these packages' objects, everything in the process can be reached.
HARNESS = frozenset(["_pytest", "pytest", "pluggy", "xdist", "execnet", "gputrace"])

_TYPE = vars(type)
_globals_of = vars(ModuleType)["__dict__"].__get__
_generic_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)


def name_of(kind: type) -> str:
    return str.__str__(_TYPE["__name__"].__get__(kind))


def package_of(kind: type) -> str:
    try:
        module = _TYPE["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return module.partition(".")[0] if type(module) is str else ""


def members_of(kind: type) -> Iterator[tuple[str, Any]]:
    """What the class and its bases define, the class's own first."""
    for base in _TYPE["__mro__"].__get__(kind) or ():
        yield from named(_TYPE["__dict__"].__get__(base)).items()


def attributes_of(instance: object) -> dict[Any, Any] | None:
    """The instance's own dictionary, if it has one."""
    try:
        attributes: dict[Any, Any] = _generic_dict(ctypes.py_object(instance), None)
    except AttributeError:
        return None
    return attributes


def named(namespace: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy, without the entries whose keys are not plain strings."""
    entries = dict.items(namespace) if issubclass(type(namespace), dict) else namespace.items()  # type: ignore[arg-type]
    return {name: value for name, value in list(entries) if type(name) is str}


def _is_module(found: object) -> bool:
    """On Python 3.10, a module whose `__init__` has not run has no globals."""
    return issubclass(type(found), ModuleType) and _globals_of(found) is not None


def module_globals() -> dict[str, dict[str, Any]]:
    modules = named(sys.modules).items()
    return {name: _globals_of(it) for name, it in modules if _is_module(it)}


def global_of(module: str, name: str) -> Any:
    """`None` unless the module is imported and has that global already."""
    found = sys.modules.get(module)
    return _globals_of(found).get(name) if _is_module(found) else None
