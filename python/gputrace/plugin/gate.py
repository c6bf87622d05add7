"""After each test's teardown: asks what the test left, and fails it for that if told to."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Generator
from typing import Any

import pytest

from gputrace._collector import Collector
from gputrace._shim import mark
from gputrace._sweep import collect_garbage, sweeping
from gputrace.plugin.holders import kept_by
from gputrace.plugin.scopes import Scopes

_LAST_EXCEPTION = ("last_exc", "last_type", "last_value", "last_traceback")


class Gate:
    def __init__(self, collector: Collector, scopes: Scopes) -> None:
        self._collector = collector
        self._scopes = scopes
        self._failed = False
        # The open test's exceptions, kept only while the gate is on.
        self._raised: list[BaseException] = []

    # Outermost, so that every other plugin has finished with the test's fixtures.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        self._failed = report.failed or (self._failed and call.when != "setup")
        if call.excinfo is not None:
            mark("failed")
            if self._collector.fail:
                self._raised.append(call.excinfo.value)
        if call.when == "teardown":
            self._after_teardown(item, report)
            self._raised.clear()

    def _after_teardown(self, item: pytest.Item, report: pytest.TestReport) -> None:
        collector = self._collector
        judges_now = collector.fail or collector.table
        if judges_now:
            # pytest-timeout's alarm would go off inside a hook, which ends the session.
            if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
                cancel(item=item)
            # pytest does the same as soon as this report is logged.
            (getattr(item, "funcargs", None) or {}).clear()
        blocks = self._held() if collector.fail or self._scopes.has_open_fixtures() else []
        if blocks and collector.fail:
            blocks = self._sweep()
        self._find_keepers(blocks)
        if not judges_now:
            return
        if collector.table:
            collector.ask("sample")
        mark("judge")
        verdict = collector.ask("verdict", wait=collector.fail, table=collector.table) or {}
        # Plain attributes travel with a report from a worker or a fork.
        vars(report)["gputrace_table"] = verdict.get("table")
        if collector.fail and (failure := verdict.get("failure")):
            self._fail(report, failure)

    def _held(self) -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = (self._collector.ask("holding") or {}).get("blocks", [])
        return blocks

    def _sweep(self) -> list[dict[str, Any]]:
        if self._raised:
            # pytest keeps the last exception until the next test's call, and other plugins keep
            # theirs until this test's protocol ends. By now each has been reported.
            with sweeping("traceback"):
                for name in _LAST_EXCEPTION:
                    vars(sys).pop(name, None)
                _clear_frames(self._raised)
        else:
            collect_garbage()
        return self._held()

    def _find_keepers(self, blocks: list[dict[str, Any]]) -> None:
        for key, value, owner in self._scopes.open_fixtures():
            if blocks and (kept := kept_by(value, owner, blocks)):
                mark("keep", key=key, addresses=sorted(kept))
                blocks = [block for block in blocks if block["address"] not in kept]

    def _fail(self, report: pytest.TestReport, failure: str) -> None:
        if report.failed:
            report.sections.append(("gputrace", failure))
            return
        report.outcome, report.longrepr = "failed", failure
        vars(report).pop("wasxfail", None)
        vars(report)["gputrace_is_only_failure"] = not self._failed


def _clear_frames(errors: list[BaseException]) -> None:
    """Empties the list, and the locals of every frame that its exceptions lead to."""
    seen: dict[int, BaseException] = {}
    while errors:
        error = errors.pop()
        seen[id(error)] = error
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            # Before Python 3.13, reading this is what empties the copy that an earlier read made.
            frame.f_locals  # noqa: B018
        is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
        members = getattr(error, "exceptions", ()) if is_group else ()
        linked = [error.__cause__, error.__context__, *members]
        errors.extend(other for other in linked if other is not None and id(other) not in seen)
