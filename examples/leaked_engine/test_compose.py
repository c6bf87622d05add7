"""Each of these passes alone. After test_smoke, all sixteen fail."""

import contextlib

import pytest
from cuda.bindings import driver

from engine import Engine
from gpu import check, scaled


def test_argmax():
    engine = Engine()
    try:
        assert engine.process.poll() is None
    finally:
        engine.shut_down()


@pytest.mark.parametrize("seed", range(15))
def test_logits(seed):
    with contextlib.ExitStack() as layers:
        for _ in range(4):
            logits = check(driver.cuMemAlloc(scaled(6.13)))
            layers.callback(driver.cuMemFree, logits)
            assert int(logits) != 0
