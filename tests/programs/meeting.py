"""Lets tests in different workers wait for each other, through files in the current folder."""

import time
from pathlib import Path


def reach(point):
    Path(f"{point}.reached").touch()


def has_reached(point):
    return Path(f"{point}.reached").exists()


def wait_for(point):
    deadline = time.monotonic() + 60
    while not has_reached(point):
        assert time.monotonic() < deadline, f"no test has reached {point}"
        time.sleep(0.02)


def meet(own, other):
    """Returns only if the two tests run at the same time."""
    reach(own)
    wait_for(other)
