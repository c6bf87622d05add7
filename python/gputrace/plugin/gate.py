"""After each test's teardown: asks what the test left, and fails it for that if told to."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from gputrace import _tracebacks
from gputrace._collector import Collector
from gputrace._heap import users_modules
from gputrace._holders import verdict_with_holders
from gputrace._marks import mark, mark_each
from gputrace._pools import count_pools, has_counts
from gputrace._shim import has_driver, has_left_nothing
from gputrace._sweep import collect_garbage, sweeping
from gputrace.plugin.keepers import referred_to, taken_natively
from gputrace.plugin.scopes import Scopes


class Gate:
    def __init__(self, collector: Collector, scopes: Scopes) -> None:
        self._collector = collector
        self._scopes = scopes
        self._failed = False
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
            if has_driver():
                self._raised.append(call.excinfo.value)
        if call.when == "teardown":
            self._after_teardown(item, report)
            self._raised.clear()

    def _after_teardown(self, item: pytest.Item, report: pytest.TestReport) -> None:
        collector = self._collector
        judges_now = collector.fail or collector.table or collector.reap
        if judges_now:
            # pytest does the same as soon as this report is logged.
            (getattr(item, "funcargs", None) or {}).clear()
        count_pools()
        is_bare = has_left_nothing() and not (has_counts() or self._scopes.needs_verdict)
        may_wait = collector.fail or collector.reap
        if not is_bare and (may_wait or self._raised or self._scopes.has_open_fixtures()):
            _stop_timer(item)
            self._account_for(collector.holding())
        if collector.table:
            collector.ask("sample")
        if judges_now:
            mark("judge")
            if collector.table or not is_bare:
                self._report(item, report)

    def _account_for(self, holding: dict[str, Any]) -> None:
        """Lets go of what the gate may, and says what else holds the rest."""
        if holding["blocks"] and self._collector.fail:
            self._sweep()
            holding = self._collector.holding()
        numbers = {block["address"] for block in holding["blocks"]} | set(holding["pids"])
        for key, value, owner in self._scopes.open_fixtures() if numbers else ():
            kept = referred_to([value, *(vars(owner).values() if owner else ())], numbers)
            kept = (kept | taken_natively(value, holding["blocks"])) & numbers
            mark_each("keep", "numbers", kept, key=key)
            if not (numbers := numbers - kept):
                return
        if numbers and self._raised:
            pinned = referred_to(_tracebacks.frames_of(self._raised), numbers)
            pinned -= referred_to(users_modules().values(), pinned)
            mark_each("traceback", "addresses", pinned)

    def _sweep(self) -> None:
        if self._raised:
            # pytest keeps the last exception until the next test's call, and other plugins keep
            # theirs until this test's protocol ends. By now each has been reported.
            with sweeping("traceback"):
                _tracebacks.let_go_of(self._raised)
        else:
            collect_garbage()

    def _report(self, item: pytest.Item, report: pytest.TestReport) -> None:
        collector = self._collector
        if collector.fail:
            # Asking the item for its instance would make a new one.
            roots = {"self": vars(item).get("_instance")}
            verdict = verdict_with_holders(collector, table=collector.table, **roots) or {}
        else:
            verdict = collector.ask("verdict", wait=collector.reap, table=collector.table) or {}
        # Plain attributes travel with a report from a worker or a fork.
        vars(report)["gputrace_table"] = verdict.get("table")
        failure, is_mended = verdict.get("failure"), False
        if failure and collector.reap:
            reaped, is_mended = collector.reap_abandoned()
            vars(report)["gputrace_reaped"] = reaped
            failure = f"{failure}\n{reaped}".rstrip()
        if not collector.fail:
            return
        # pytest shows a section with "teardown" in its name within the test's own failure.
        if remark := verdict.get("remark"):
            report.sections.append(("gputrace at teardown", remark))
        if failure and (report.failed or (self._failed and is_mended)):
            report.sections.append(("gputrace at teardown", failure))
        elif failure:
            report.outcome, report.longrepr = "failed", failure
            vars(report).pop("wasxfail", None)
            vars(report)["gputrace_is_only_failure"] = not self._failed


def _stop_timer(item: pytest.Item) -> None:
    """pytest-timeout's alarm would go off inside a hook, which ends the session."""
    if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
        cancel(item=item)
