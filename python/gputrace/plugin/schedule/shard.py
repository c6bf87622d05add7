"""Keeps the tests of one shard, and deselects the rest."""

from collections.abc import Generator
from pathlib import Path

import pytest

from gputrace import _binary
from gputrace.plugin.schedule.link import encode


class Shard:
    """Raises `GputraceError` for a bad plan or a bad `I/N`, before any worker starts."""

    def __init__(self, config: pytest.Config, plan: Path) -> None:
        self._config, self._plan = config, plan
        self._shard: str | None = config.option.gputrace_shard
        self._is_spare = False
        if not hasattr(config, "workerinput"):
            self._choose([])

    def _choose(self, ids: list[str]) -> set[int]:
        shard = "1/1" if self._shard is None else self._shard
        arguments = "internal", "shard", "--", str(self._plan), shard
        return set(_binary.call(*arguments, given=encode(ids))["tests"])

    def pytest_report_header(self) -> str | None:
        if self._shard is not None:
            return f"gputrace: shard {self._shard} by {self._plan.name}"
        if not self._config.pluginmanager.has_plugin("dsession"):
            return "gputrace: without -n N, --gputrace-schedule runs one test at a time"
        return None

    # Outermost, so that `-k`, `-m` and other plugins have made their choice.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        if self._shard is not None:
            ours = self._choose([item.nodeid for item in items])
            self._is_spare = bool(items) and not ours
            others = [item for index, item in enumerate(items) if index not in ours]
            items[:] = [item for index, item in enumerate(items) if index in ours]
            self._config.hook.pytest_deselected(items=others)
            getattr(self._config, "workeroutput", {})["gputrace_is_spare"] = self._is_spare

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        self._is_spare |= getattr(node, "workeroutput", {}).get("gputrace_is_spare", False)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """With more shards than groups of tests, a machine that gets none has not failed."""
        if self._is_spare and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
