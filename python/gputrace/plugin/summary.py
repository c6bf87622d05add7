"""What the terminal shows: each test's table and status, and the summary at the end."""

from __future__ import annotations

import pytest

from gputrace._collector import Collector


class Summary:
    def __init__(self, collector: Collector, config: pytest.Config) -> None:
        self._collector = collector
        self._config = config
        self._text = ""
        self._reaped: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """pytest calls a failed teardown an error. A leak is the test's own failure."""
        is_leak = report.failed and getattr(report, "gputrace_is_only_failure", False)
        return ("failed", "F", "FAILED") if is_leak else None

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None:
            return
        if report.failed and getattr(report, "gputrace_is_only_failure", False):
            passed = terminal.stats.get("passed", [])
            passed[:] = [earlier for earlier in passed if earlier.nodeid != report.nodeid]
            if not passed:
                terminal.stats.pop("passed", None)
        if reaped := getattr(report, "gputrace_reaped", None):
            self._reaped.append(f"reaped after {report.nodeid}: {reaped.splitlines()[-1]}\n")
        if table := getattr(report, "gputrace_table", None):
            terminal.write(f"\n{table}\n", flush=True)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        collector = self._collector
        was_stopped = bool(session.shouldstop or session.shouldfail)
        collector.end_session(settle=was_stopped or exitstatus != pytest.ExitCode.INTERRUPTED)
        if hasattr(self._config, "workerinput"):
            return
        self._text, fails = collector.conclude()
        self._text += "".join(self._reaped)
        if collector.trouble:
            self._text += f"gputrace: tests went on without the collector: {collector.trouble}\n"
        # A leak that no test failed for, as when its rerun passed, still fails the gate.
        if fails and collector.fail and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.write_sep("=", "gputrace")
        terminalreporter.write(self._text)

    def pytest_unconfigure(self) -> None:
        if Collector.current is self._collector:
            self._collector.end_session(settle=False)
