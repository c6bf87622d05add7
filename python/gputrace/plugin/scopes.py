"""Tells the log what the environment variable cannot: fixtures, outcomes and markers."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterator
from os import getpid
from typing import Any, NamedTuple

import pytest

from gputrace._binary import GputraceError, parse_size
from gputrace._collector import Collector
from gputrace._marks import mark
from gputrace._pools import count_pools
from gputrace._shim import write
from gputrace.plugin import options

_FIXTURE_VARIABLE = "GPUTRACE_FIXTURE"
# As in the library's record of a test.
_MAX_ID = 16_384


class OpenFixture(NamedTuple):
    name: str
    key: str
    value: object
    # The test class of a class fixture, whose attributes count as the fixture's.
    owner: type | None


class Scopes:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._pid = getpid()
        self._numbers = itertools.count()
        # Each open wide fixture's key, and its class if it is a class's.
        self._open: dict[pytest.FixtureDef[Any], tuple[str, type | None]] = {}
        # A fixture has ended with the open test, or it has a limit.
        self.needs_verdict = False
        self._announce(isolated=False)
        mark("suite_start")

    def _announce(self, *, isolated: bool) -> None:
        collector = self._collector
        mark("session", settings=collector.settings, gated=collector.is_gated, isolated=isolated)

    def has_open_fixtures(self) -> bool:
        return bool(self._open)

    def open_fixtures(self) -> Iterator[OpenFixture]:
        """The newest comes first."""
        for definition, (key, owner) in reversed(self._open.items()):
            if definition.cached_result is not None:
                yield OpenFixture(definition.argname, key, definition.cached_result[0], owner)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.needs_verdict = item.get_closest_marker(options.MAX_PEAK) is not None
        if getpid() != self._pid:
            self._pid = getpid()
            self._announce(isolated=True)
        count_pools()
        if self._collector.table:
            self._collector.ask("sample")
        # A fixture that saved the environment may have put it back.
        if _FIXTURE_VARIABLE in os.environ:
            del os.environ[_FIXTURE_VARIABLE]
        outcome = yield
        if outcome.excinfo and outcome.excinfo[0] in (
            pytest.skip.Exception,
            pytest.xfail.Exception,
        ):
            write("skipped", test=item.nodeid[:_MAX_ID])
        try:
            _mark_markers(item)
        except GputraceError as cause:
            outcome.force_exception(pytest.fail.Exception(f"gputrace: {cause}", pytrace=False))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """A plan counts a fixture only for the tests that use it."""
        if self._open:
            used = getattr(getattr(item, "_request", None) or item, "fixturenames", ())
            if unused := [it.argname for it in self._open if it.argname not in used]:
                write("unused", fixtures=unused)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, None]:
        name, scope = fixturedef.argname, request.scope
        if fixturedef.func.__name__ == "get_direct_param_fixture_func":
            # It only hands over a value from `parametrize`.
            yield
            return
        if scope == "function":
            mark("enter", name=name, scope=scope, key=None)
            yield
            mark("leave")
            return
        key = f"{getpid()}-{next(self._numbers)}"
        self._open[fixturedef] = key, request.cls if scope == "class" else None
        mark("enter", name=name, scope=scope, key=key)
        outer = os.environ.get(_FIXTURE_VARIABLE)
        os.environ[_FIXTURE_VARIABLE] = key
        yield
        if outer is None:
            os.environ.pop(_FIXTURE_VARIABLE, None)
        else:
            os.environ[_FIXTURE_VARIABLE] = outer
        mark("leave")
        # Finalisers run last to first, so this one comes before the fixture's own.
        request.addfinalizer(lambda: mark("enter", name=name, scope=scope, key=key))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if opened := self._open.pop(fixturedef, None):
            self.needs_verdict = True
            mark("fixture_end", key=opened[0])


def _mark_markers(item: pytest.Item) -> None:
    for name, kind in ((options.ALLOW_LEAK, "allow"), (options.MAX_PEAK, "limit")):
        if marker := item.get_closest_marker(name):
            size = marker.args[0] if marker.args else marker.kwargs.get("size")
            if unknown := sorted(set(marker.kwargs) - {"size", "reason"}):
                raise GputraceError(f"{name} takes `size` and `reason`, not `{unknown[0]}`")
            if size is None and kind == "limit":
                raise GputraceError(f"{name} needs a size, such as '2GiB'")
            mark(kind, bytes=None if size is None else parse_size(str(size)))
