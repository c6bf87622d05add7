"""After each test's teardown: asks what the test left, and fails it for that if told to."""

from __future__ import annotations

from collections.abc import Generator
from types import MethodType
from typing import Any

import pytest

from gputrace._collector import Collector
from gputrace._holders import verdict_with_holders
from gputrace._marks import mark
from gputrace._pools import count_pools, has_counts
from gputrace._roots import Suspect
from gputrace._shim import has_driver, has_left_nothing, write
from gputrace._sweep import sweep
from gputrace.plugin.keepers import mark_keepers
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
            mark("failed" if report.failed else "raised")
            if has_driver():
                self._raised.append(call.excinfo.value)
        if call.when == "teardown":
            self._after_teardown(item, report)
            self._raised.clear()

    def _after_teardown(self, item: pytest.Item, report: pytest.TestReport) -> None:
        collector = self._collector
        judges_now = collector.is_gated or collector.table or collector.reap
        if judges_now:
            # pytest does the same as soon as this report is logged.
            (getattr(item, "funcargs", None) or {}).clear()
        count_pools()
        is_bare = has_left_nothing() and not (has_counts() or self._scopes.needs_verdict)
        may_wait = collector.is_gated or collector.reap
        if not is_bare and (may_wait or self._raised or self._scopes.has_open_fixtures()):
            _stop_timer(item)
            self._account_for_the_rest()
        if collector.table:
            collector.ask("sample")
        if judges_now:
            write("judge")
            if collector.table or not is_bare:
                self._report(item, report)

    def _account_for_the_rest(self) -> None:
        """Lets go of what the gate may, and says what else holds the rest."""
        collector, fixtures = self._collector, self._scopes.open_fixtures()
        if not collector.is_gated:
            mark_keepers(collector.holding(), fixtures, self._raised)
            return
        # pytest keeps the last exception until the next test's call, and other plugins keep theirs
        # until this test's protocol ends. By now each has been reported.
        holding = sweep(collector.holding, self._raised)
        if self._scopes.has_open_fixtures():
            mark_keepers(holding, fixtures, [])

    def _report(self, item: pytest.Item, report: pytest.TestReport) -> None:
        collector = self._collector
        if collector.is_gated:
            suspect = _suspect(item, self._scopes)
            verdict = verdict_with_holders(collector, suspect, table=collector.table) or {}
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
            vars(report)["gputrace_warning"] = failure if collector.is_gated else None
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


def _suspect(item: pytest.Item, scopes: Scopes) -> Suspect:
    # Asking the item for its instance would make a new one. pytest 7 keeps only the bound method.
    method, module = vars(item).get("_obj"), item.getparent(pytest.Module)
    instance = method.__self__ if type(method) is MethodType else vars(item).get("_instance")
    return Suspect(
        module=getattr(vars(module).get("_obj"), "__name__", None) if module else None,
        instance=instance,
        parameters=getattr(vars(item).get("callspec"), "params", {}),
        fixtures={fixture.name: fixture.value for fixture in scopes.open_fixtures()},
        harness={"request.node": item, "request.config": item.config},
    )


def _stop_timer(item: pytest.Item) -> None:
    """pytest-timeout's alarm would go off inside a hook, which ends the session."""
    if cancel := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
        cancel(item=item)
