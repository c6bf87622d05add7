"""Boots vLLM once with each setting in FRACTIONS."""

import os

import pytest
from test_vllm import start_and_stop


@pytest.mark.parametrize("fraction", os.environ["FRACTIONS"].split())
def test_boots(fraction):
    start_and_stop(gpu_memory_utilization=float(fraction))
