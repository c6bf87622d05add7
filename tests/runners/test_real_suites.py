"""What scripts/real-suites makes of a suite's two runs. The real suites are not run here."""

import json
import sys

import pytest

from harness import ROOT
from harness.lab import NO_PLUGIN, PYTEST

sys.path.append(str(ROOT / "scripts"))
from real_suites import comparison

SUITE = """
    kept = []
    def remember(): kept.append(alloc(64 * MIB))
    def test_leaks(): remember()
    def test_sound(): free(alloc(MIB))
    def test_on_the_cpu(): pass
    def test_fails(): assert False
    def test_is_harmed(): assert "GPUTRACE_DIR" not in os.environ
    @pytest.mark.parametrize("case", range(9))
    def test_many(case): pass
"""


@pytest.fixture
def sessions(lab):
    lab.prepend("PYTHONPATH", ROOT / "scripts" / "real_suites" / "plugin")
    options = ["-p", "real_suites_plugin", "--most-cases=2"]
    gated = lab.gate(SUITE, *options, "--outcomes=gate.json")
    lab.untraced(*PYTEST, *NO_PLUGIN, *options, "--outcomes=plain.json")
    before, after = (json.loads((lab.path / f"{s}.json").read_text()) for s in ("plain", "gate"))
    return comparison.Session(before, 2), comparison.Session(after, 3, gated.report)


def test_a_changed_outcome_is_listed_and_the_gates_own_failure_is_not(sessions):
    text = "CHANGED: test_suite.py::test_is_harmed: passed without gputrace, failed with the gate"
    assert list(comparison.changed_outcomes(*sessions)) == [(text, False)]
    assert comparison.summary(*sessions) == (
        "7 tests, of which 2 used CUDA (2 passed); CPU time 2 s without gputrace, 3 s with the gate"
    )
    cost = "The gate added 2.0 s to 4.0 s of CPU time: 50.0%, or 142.9 ms a test."
    assert comparison.cost([sessions] * 2) == cost


def test_only_a_finding_that_is_judged_a_true_leak_is_accepted(sessions):
    def headings(strict=False, **changes):
        entry = {"suite": "ours", "tests": "::test_leaks$", "holder": "test_suite.kept"}
        entry |= {"only_if_strict": False, "judgement": "true leak", "why": "a list"} | changes
        entries = comparison.findings("ours", sessions[1], [entry], strict)
        return [(entry.text.splitlines()[0], entry.is_accepted) for entry in entries]

    true, absent = ("true leak: a list", True), ("judged, but not found in this run: a list", True)
    new = ("NOT JUDGED: 64.00 MiB on GPU 0, left by test_suite.py::test_leaks.", False)
    assert headings() == headings(only_if_strict=True, strict=True) == [true]
    assert headings(judgement="false alarm") == [("false alarm: a list", False)]
    assert headings(suite="another") == headings(only_if_strict=True) == [new]
    assert headings(tests="test_sound") == headings(holder="another") == [absent, new]
