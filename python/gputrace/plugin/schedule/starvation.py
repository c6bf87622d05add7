"""In a worker: takes back an attempt that ran out of memory because of other workers."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from gputrace import _tracebacks
from gputrace._collector import Collector
from gputrace._sweep import collect_garbage, sweeping

_REPORTS = ("testreport", "logfinish")


class Starvation:
    def __init__(self, collector: Collector, xdist: Any) -> None:
        self._collector, self._xdist = collector, xdist
        self._may_repeat = self.was_starved = False
        self._raised: list[BaseException] = []
        self._broken: list[tuple[pytest.FixtureDef[Any], Any]] = []

    @contextlib.contextmanager
    def attempt(self, *, may_repeat: bool) -> Iterator[None]:
        """Holds the test's reports back, so that the controller hears of one attempt only."""
        self._may_repeat, self.was_starved = may_repeat, False
        send, held = self._xdist.sendevent, []

        def hold(name: str, **fields: object) -> None:
            if name in _REPORTS:
                held.append((name, fields))
            else:
                send(name, **fields)

        self._xdist.sendevent = hold
        try:
            yield
        finally:
            self._xdist.sendevent = send
            if self.was_starved:
                self._forget()
            else:
                for name, fields in held:
                    send(name, **fields)
            self._raised, self._broken = [], []

    def _forget(self) -> None:
        """pytest would raise a fixture's error again for every later test, and keep its frames."""
        for fixture, request in self._broken:
            with contextlib.suppress(Exception):
                fixture.finish(request)
        with sweeping("traceback", 0):
            _tracebacks.let_go_of(self._raised)
        collect_garbage("traceback")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: Any
    ) -> Generator[None, Any, None]:
        if (yield).excinfo is not None and request.scope != "function":
            self._broken.append((fixturedef, request))

    # Around the gate's wrapper, and that which marks an engine's refusal.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report: Any = (yield).get_result()
        if not (report.failed and self._may_repeat):
            return
        if self.was_starved or (self._collector.ask("starved") or {}).get("is_starved"):
            # Neither `-x` nor a plugin that reruns failures must count it.
            report.outcome, report.gputrace_was_starved = "rerun", True
            self.was_starved = True
            self._raised += [call.excinfo.value] if call.excinfo else []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Under pytest-forked, the report was made in another process."""
        self.was_starved |= getattr(report, "gputrace_was_starved", False)
