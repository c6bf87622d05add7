import os
import subprocess
import sys

import pytest

import cu


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_engine(engine, work, unit):
    program = os.path.join(os.path.dirname(cu.__file__), "sized_engine.py")
    env = os.environ | {"WEIGHTS": str(8 * unit / cu.GIB), "GRAPHS": "0.25"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, program, engine, "0.85"], env=env, **pipes) as server:
        assert server.stdout.readline() == b"ready\n"
        work(1)
        assert server.communicate()[0] == b"served\n"


def test_ranks(work, unit):
    ranks = [cu.Worker() for _ in range(2)]
    for rank in ranks:
        rank.ask(f"alloc({4 * unit})")
    work(1.5)
    for rank in ranks:
        rank.stop()
