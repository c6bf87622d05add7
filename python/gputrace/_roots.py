"""Where the search for a leak's holder starts. What the user can change comes first."""

import contextvars
import itertools
import sys
import threading
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gputrace._frames import is_harness, may_read_other_threads, stack_from
from gputrace._objects import HARNESS, attributes_of, module_globals, named

_INSTALLED = ("/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3")

Namespaces = dict[str, dict[str, Any]]


@dataclass
class Suspect:
    """The test or the block of code that leaked."""

    module: str | None = None
    instance: object = None
    parameters: Mapping[str, object] = field(default_factory=dict)
    # The values of the fixtures that outlast it.
    fixtures: Mapping[str, object] = field(default_factory=dict)
    # The test runner's own objects, by the names under which a test knows them.
    harness: Mapping[str, object] = field(default_factory=dict)


@dataclass
class Roots:
    """Objects by their names. A way from a namespace goes on as `.name`, and not as `['name']`."""

    objects: list[tuple[str, object]] = field(default_factory=list)
    namespaces: Namespaces = field(default_factory=dict)
    avoided: Collection[int] = ()
    # Roots after these are searched only for a leak that has no holder yet.
    is_last_of_users: bool = False
    is_harness: bool = False


def users_modules() -> Namespaces:
    return _modules()[0]


def is_installed(file: str) -> bool:
    return any(part in file for part in _INSTALLED)


def users_own() -> Namespaces:
    """Copies of the globals of the user's modules, `__main__` first."""
    users, libraries, _ = _modules()
    own = _without(set(map(id, _values(libraries))), users)
    return dict(sorted(own.items(), key=lambda module: module[0] != "__main__"))


def _values(modules: Namespaces) -> list[Any]:
    return list(itertools.chain.from_iterable([*space.values()] for space in modules.values()))


def _without(shared: set[int], modules: Namespaces) -> Namespaces:
    """A variable that a library has too is most often imported from there."""
    return {
        module: {name: value for name, value in named(space).items() if id(value) not in shared}
        for module, space in modules.items()
    }


def _modules() -> tuple[Namespaces, Namespaces, Namespaces]:
    """The user's, the libraries' and the test runner's."""
    users: Namespaces = {}
    libraries: Namespaces = {}
    harness: Namespaces = {}
    for name, space in sorted(module_globals().items()):
        file, package = space.get("__file__"), name.partition(".")[0]
        # A notebook and a prompt have no file.
        is_users = not is_installed(file) if type(file) is str else name == "__main__"
        if package != "gputrace":
            (harness if package in HARNESS else users if is_users else libraries)[name] = space
    return users, libraries, harness


def in_order(suspect: Suspect) -> Iterator[Roots]:
    users, libraries, harness = _modules()
    if suspect.module in libraries:
        users[suspect.module] = libraries.pop(suspect.module)
    values = _values(libraries)
    # Every instance refers to its class. What a library's class holds is named by that library.
    is_class = map(issubclass, map(type, values), itertools.repeat(type))
    classes = set(map(id, itertools.compress(values, is_class)))

    own = _without(set(map(id, values)), users)
    first = {suspect.module: own.pop(suspect.module)} if suspect.module in own else {}
    yield Roots([("self", suspect.instance)], first, classes)
    yield Roots([], own, classes)
    parameters = [(f"<parameter {name}>", value) for name, value in suspect.parameters.items()]
    fixtures = [(f"<fixture {name}>", value) for name, value in suspect.fixtures.items()]
    context = [(f"<context {key.name}>", it) for key, it in contextvars.copy_context().items()]
    yield Roots(parameters + fixtures + context, {}, classes)
    yield Roots([], users, classes)
    yield Roots(_threads(), {}, classes, is_last_of_users=True)
    yield Roots([], libraries)
    yield Roots(list(suspect.harness.items()), is_harness=True)
    yield Roots([], harness, is_harness=True)


def _threads() -> list[tuple[str, object]]:
    """Our own frames stay out: a frame that referred to itself would outlive the search."""
    threads = (attributes_of(thread) or {} for thread in threading.enumerate())
    names = {thread.get("_ident"): thread.get("_name") for thread in threads}
    innermost = sys._current_frames() if may_read_other_threads() else {}
    innermost[threading.get_ident()] = sys._getframe(1)
    return [
        (f"<thread {names.get(ident, ident)}>", frame)
        for ident, top in innermost.items()
        for frame in stack_from(top)
        if not is_harness(frame)
    ]
