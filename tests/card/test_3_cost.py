"""The one target of docs/reference/performance.md that needs a card."""

import re
import sys

import pytest

from harness import ROOT

pytestmark = pytest.mark.driver


def test_a_training_loop_is_at_most_one_percent_slower(lab, capsys):
    run = lab.untraced(sys.executable, ROOT / "scripts/benchmarks/training.py", "cuda").succeeded()
    with capsys.disabled():
        print(f"\n{run.out}")
    assert float(re.search(r"large model: .* traced: (\S+)%", run.out)[1]) <= 1, run.out
