import os
from pathlib import Path

import pytest

from outcome import RECORDED, Outcome


def pytest_collection_modifyitems(config, items):
    """scripts/engines checks only the scenarios that it has just run."""
    if names := os.environ.get("GPUTRACE_TEST_SCENARIOS"):
        kept = [item for item in items if item.callspec.params["scenario"] in names.split()]
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = kept


@pytest.fixture
def ran(lab, scenario):
    """The scenario's recorded run, or the one that scripts/engines has just made."""
    lab.remove_driver()
    return Outcome(lab, Path(os.environ.get("GPUTRACE_TEST_ENGINES", RECORDED)) / scenario)
