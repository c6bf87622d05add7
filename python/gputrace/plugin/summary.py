"""What the terminal shows: each test's table and status, and the summary at the end."""

from __future__ import annotations

import pytest

from gputrace._collector import Collector

# pytest's status for trouble that is no test's. `gputrace check` gives an incomplete run the same.
_INCOMPLETE = pytest.ExitCode.INTERNAL_ERROR


class Summary:
    def __init__(self, collector: Collector, config: pytest.Config) -> None:
        self._collector = collector
        self._config = config
        self._text = ""
        self._reaped: list[str] = []
        self._warnings: dict[str, str] = {}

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
        if warning := getattr(report, "gputrace_warning", None):
            self._warnings[report.nodeid] = warning
        if table := getattr(report, "gputrace_table", None):
            terminal.write(f"\n{table}\n", flush=True)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        collector = self._collector
        was_stopped = bool(session.shouldstop or session.shouldfail)
        collector.end_session(settle=was_stopped or exitstatus != pytest.ExitCode.INTERRUPTED)
        if hasattr(self._config, "workerinput"):
            return
        conclusion = collector.conclude()
        self._text = conclusion.summary + "".join(self._reaped)
        if collector.trouble:
            self._text += f"gputrace: tests went on without the collector: {collector.trouble}\n"
        if not collector.is_gated or not (conclusion.fails or conclusion.losses):
            return
        if conclusion.losses:
            self._text += "gputrace: records were lost, so a leak may have passed unseen\n"
            self._text += "".join(f"  {cause}\n" for cause in conclusion.losses)
        if not collector.fail:
            self._text += "".join(f"WOULD FAIL {test}\n" for test in self._warnings)
            self._text += "gputrace: this run would fail under --gputrace-fail\n"
        elif session.exitstatus == pytest.ExitCode.OK:
            # A leak that no test failed for, as when its rerun passed, still fails the gate.
            session.exitstatus = pytest.ExitCode.TESTS_FAILED if conclusion.fails else _INCOMPLETE

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._warnings:
            terminalreporter.write_sep("=", "gputrace warnings", yellow=True)
        for test, warning in self._warnings.items():
            terminalreporter.write_sep("_", test, yellow=True)
            terminalreporter.write_line(warning)
        terminalreporter.write_sep("=", "gputrace")
        terminalreporter.write(self._text)

    def pytest_unconfigure(self) -> None:
        if Collector.current is self._collector:
            self._collector.end_session(settle=False)
