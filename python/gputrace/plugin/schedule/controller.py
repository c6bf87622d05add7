"""In xdist's controller: gives each worker its cards, and puts our scheduler in xdist's place."""

import os
from pathlib import Path
from typing import Any

import pytest

from gputrace import _shim
from gputrace._binary import GputraceError
from gputrace._collector import Collector
from gputrace.plugin.schedule.link import Link
from gputrace.plugin.schedule.scheduling import GputraceScheduling


class Controller:
    """Raises `GputraceError` if the run cannot be scheduled."""

    def __init__(self, config: pytest.Config, plan: Path, collector: Collector) -> None:
        import xdist
        from xdist import dsession, workermanage

        self._config = config
        self._specs: list[Any] = []
        self._scheduling: GputraceScheduling | None = None
        # That event hands a starved test back to the controller.
        if not hasattr(dsession.DSession, "worker_unscheduled"):
            raise GputraceError(
                f"--gputrace-schedule needs pytest-xdist 3.2 or later, and {xdist.__version__} is "
                "installed; upgrade it with `pip install -U pytest-xdist`"
            )
        name_before_3_7 = getattr(workermanage, "parse_spec_config", None)
        specs = (name_before_3_7 or workermanage.parse_tx_spec_config)(config)
        if config.option.dist == "each":
            raise GputraceError("--gputrace-schedule runs each test once; leave out --dist=each")
        if any("popen" not in spec.split("//") or "via=" in spec for spec in specs):
            raise GputraceError(
                "--gputrace-schedule shares this machine's GPUs, so its workers must be local; "
                "use -n N, and --gputrace-shard for other machines"
            )
        self._link = Link(
            f"--workers={len(specs)}",
            f"--patience={collector.wait}",
            "--",
            str(plan),
            _shim.DIRECTORY,
            str(os.getpid()),
        )

    def pytest_report_header(self) -> str:
        return str(self._link.greeting["header"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        """This comes before any conftest can start CUDA. A replacement has the same spec."""
        self._specs = list(specs)
        for spec, visible in zip(specs, self._link.greeting["visible"], strict=True):
            if visible is not None:
                spec.env["CUDA_VISIBLE_DEVICES"] = visible

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        variables = {**os.environ, **node.gateway.spec.env}
        node.workerinput["gputrace_cards"] = variables.get("CUDA_VISIBLE_DEVICES")
        if self._scheduling is not None:
            self._scheduling.note_replacement(node)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> GputraceScheduling:
        self._scheduling = GputraceScheduling(self._config, self._link, self._specs)
        return self._scheduling

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if self._scheduling is not None and error is None:
            self._scheduling.note_orderly_end(node)

    def pytest_sessionfinish(self) -> None:
        self._link.close()

    def pytest_unconfigure(self) -> None:
        self._link.close()
