"""A gate that has lost records cannot vouch for later tests, so it must not pass."""

import resource
import sys

import pytest

from harness import MIB
from harness.lab import PYTEST

LOSSES = {
    "cap": (
        "[free(alloc(MIB)) for _ in range(30_000)]",
        {"env": {"GPUTRACE_RUN_MIB": 1}},
        "stopped recording",
    ),
    "folder": ("shutil.rmtree(os.environ['GPUTRACE_DIR'])", {}, "folder was deleted"),
    "ulimit": (
        "None",
        {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (900 * MIB, 900 * MIB))},
        "`ulimit -v` allows a process 900.00 MiB",
    ),
}
EACH_LOSS = pytest.mark.parametrize(("deed", "options", "cause"), LOSSES.values(), ids=LOSSES)


def run_suite(lab, deed, options, *flags):
    code = f"import shutil\ndef test_loses(): {deed}\ndef test_leaks(): alloc(8 * MIB)"
    lab.script(code, "test_suite.py")
    env = {"GPUTRACE_DIR": lab.new_directory(), **options.get("env", {})}
    return lab.untraced(*PYTEST, *flags, **options | {"env": env})


@EACH_LOSS
@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["serial", "xdist"])
def test_pytest_exits_with_3_and_names_the_cause(lab, deed, options, cause, workers):
    run = run_suite(lab, deed, options, "--gputrace-fail", *workers)
    assert run.status == 3, run
    assert cause in run.out.partition("records were lost")[2]


@pytest.mark.parametrize(("flag", "is_told"), [("--gputrace", False), ("--gputrace-warn", True)])
def test_a_run_that_does_not_block_still_passes(lab, flag, is_told):
    deed, options, _ = LOSSES["cap"]
    run = run_suite(lab, deed, options, flag).succeeded()
    assert ("would fail under --gputrace-fail" in run.out) == is_told


def test_a_childs_lost_records_count_too(lab):
    deed = f"Worker(env=os.environ | {{'GPUTRACE_RUN_MIB': '1'}}).ask('{LOSSES['cap'][0]}')"
    lab.script(f"def test_engine(): {deed}", "test_suite.py")
    run = lab.untraced(*PYTEST, "--gputrace-fail", "--gputrace-wait=0")
    assert run.status == 3, run
    assert "stopped recording" in run.out.partition("records were lost")[2]


@EACH_LOSS
def test_no_leaks_raises_and_names_the_cause(lab, deed, options, cause):
    code = f"""
        import gputrace, shutil
        with gputrace.no_leaks("load"): {deed}
        with gputrace.no_leaks("decode"): alloc(8 * MIB)
    """
    run = lab.preloaded(sys.executable, lab.script(code), **options)
    assert run.status == 1, run
    assert cause in run.err.partition("GputraceError: load cannot be checked")[2]


def test_after_plain_unittest_check_exits_with_3_and_names_the_cause(lab):
    deed, options, cause = LOSSES["cap"]
    code = f"""
        import unittest
        class Tests(unittest.TestCase):
            def test_a_loses(self): {deed}
            def test_b_leaks(self): alloc(8 * MIB)
    """
    lab.script(code, "test_plain.py")
    run = lab.run(sys.executable, "-m", "gputrace.unittest", **options)
    checked = lab.gputrace("check", run.directory)
    assert (checked.status, cause in checked.out) == (3, True)
