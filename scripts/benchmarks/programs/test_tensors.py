"""A suite whose tests make tensors in training steps, for the benchmark of analysis."""

import ctypes
import os

import pytest

TESTS = 100
loops = ctypes.CDLL(os.environ["LOOPS"])


@pytest.mark.parametrize("case", range(TESTS))
def test_training(case):
    loops.train(ctypes.c_long(int(os.environ["EVENTS"]) // TESTS))
