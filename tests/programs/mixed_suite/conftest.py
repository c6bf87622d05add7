"""A suite of mixed sizes that mostly sleeps. Sizes are in 24ths of a card.

UNIT is that many bytes, and PACE scales each time. SEED shuffles the tests and varies their times.
"""

import os
import random
import time

import pytest

from cu import GIB, alloc, free

UNIT = int(os.environ.get("UNIT", GIB))
PACE = float(os.environ.get("PACE", 1))
SEED = os.environ.get("SEED")


def pytest_collection_modifyitems(items):
    if SEED:
        random.Random(SEED).shuffle(items)


@pytest.fixture(scope="session")
def unit():
    return UNIT


@pytest.fixture
def work(request):
    """Sleeps for that many seconds at the suite's pace."""
    factor = random.Random(SEED + request.node.nodeid).uniform(0.5, 1.5) if SEED else 1
    return lambda seconds: time.sleep(seconds * PACE * factor)


@pytest.fixture
def hold(work):
    def hold(units, seconds):
        address = alloc(int(units * UNIT))
        work(seconds)
        free(address)

    return hold
