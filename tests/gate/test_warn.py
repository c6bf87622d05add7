"""`pytest --gputrace-warn` judges as the gate does, and fails nothing."""

from xml.etree import ElementTree

import pytest

from harness import MIB, TENSOR
from harness.lab import is_running, only

SUITE = f"""{TENSOR}
        kept = []
        def test_cycle():
            tensor = Tensor(2 * MIB)
            tensor.self = tensor
        def test_keeps(): kept.append(Tensor(8 * MIB))
        def test_abandons(): Worker().ask("alloc(64 * MIB)")
        def test_sound(): pass
"""
LEAK = "def test_leak(): alloc(8 * MIB)"


def verdicts(run):
    return run.reasons(), [leak.held_by for leak in run.findings("leak")]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_it_finds_what_the_gate_finds_and_every_test_passes(lab, workers):
    flags = ["--gputrace-warn", "--gputrace-wait=0.2", "--junitxml=out.xml", "-Werror"]
    warned = lab.plugin(SUITE, *flags, *workers).succeeded()
    assert "4 passed in" in warned.out
    assert [list(case) for case in ElementTree.parse(lab.path / "out.xml").iter("testcase")] == [
        []
    ] * 4
    shown = warned.out.partition("= gputrace warnings =")[2].partition("= gputrace =")[0]
    assert "kept by test_suite.kept[0].address" in shown
    named = [line.split("::")[1] for line in warned.out.splitlines() if "WOULD FAIL" in line]
    gated = lab.gate(SUITE, wait=0.2)
    assert (
        sorted(named) == [name for _, name in gated.outcomes()] == ["test_abandons", "test_keeps"]
    )
    assert verdicts(warned) == verdicts(gated)
    assert lab.gputrace("check", warned.directory).status == 1


def test_a_sound_suite_gets_no_warning_and_a_tests_own_failure_stands(lab):
    run = lab.plugin("def test_fails(): assert not free(alloc(MIB)) is None", "--gputrace-warn")
    assert (run.status, run.outcomes()) == (1, [("FAILED", "test_fails")])
    assert "would fail" not in run.out.lower()


@pytest.mark.parametrize(
    ("table", "flags", "status"),
    [
        ("", ["--gputrace-warn", "--gputrace-fail"], 1),
        ("", ["-o", "addopts=--gputrace-fail", "--gputrace-warn"], 0),
        ("fail = true", ["--gputrace-warn"], 0),
        ("warn = true", ["--gputrace-fail"], 1),
        ("warn = true", ["--gputrace"], 0),
        ("fail = true\nwarn = true", ["--gputrace"], 1),
    ],
)
def test_the_later_of_warn_and_fail_wins(lab, table, flags, status):
    lab.write("pyproject.toml", f"[tool.gputrace]\n{table}")
    run = lab.plugin(LEAK, *flags)
    assert (run.status, "WOULD FAIL" in run.out) == (status, status == 0)


def test_with_reap_it_ends_what_was_abandoned_and_still_fails_nothing(lab):
    code = """
        def test_abandons():
            (engine := Worker(linger=20)).ask("alloc(64 * MIB)")
            say(pid=engine.pid)
    """
    run = lab.plugin(code, "--gputrace-warn", "--gputrace-reap", "--gputrace-wait=0", "-s")
    assert not is_running(run.succeeded().said.pid)
    assert only(run.findings("leak")).bytes == 64 * MIB
    assert "WOULD FAIL test_suite.py::test_abandons" in run.out
