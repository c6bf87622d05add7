"""A pytest plugin that makes both runs of a suite alike, and records each test's outcome."""

import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import pytest

outcomes: dict[str, str] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--most-cases", type=int, help="how many of a test's cases to run")
    parser.addoption("--outcomes", type=Path, help="the JSON file to write")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Chooses cases by a checksum of their ids, so that the choice is spread out and repeats."""
    cases = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
        cases[item.nodeid.partition("[")[0]].append(item)
    chosen = {item for group in cases.values() for item in group[: config.option.most_cases]}
    items[:] = [item for item in items if item in chosen]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    for module, seed in [("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed")]:
        if module in sys.modules:
            getattr(sys.modules[module], seed)(0)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """The gate's own failures are left out: the run's report has them."""
    if hasattr(report, "gputrace_is_only_failure"):
        return
    if report.when == "call" or report.skipped:
        outcomes[report.nodeid] = report.outcome
    elif report.failed:
        outcomes[report.nodeid] = f"error at {report.when}"


def pytest_sessionfinish(session: pytest.Session) -> None:
    session.config.option.outcomes.write_text(json.dumps(outcomes, indent=0))
