"""A skip or an expected failure is no failure, of its own test or of the one before it."""

import pytest

from harness import GIB, MIB
from harness.lab import NO_PLUGIN, PYTEST, parse, short

# Each follows a test that leaks, and is followed by one that frees the leak.
SKIPS = {
    "marker": "@pytest.mark.skip\ndef test_NAME(): pass",
    "allowed": "@pytest.mark.skip\n@pytest.mark.gputrace_allow_leak\ndef test_NAME(): pass",
    "not_run": "@pytest.mark.xfail(run=False)\ndef test_NAME(): pass",
    "inside": "def test_NAME(): pytest.skip()",
    "fixture": "def test_NAME(skips): pass",
    "xfail_call": "def test_NAME(): pytest.xfail()",
    "skip_test": "def test_NAME(): raise unittest.SkipTest",
    "unit": "class TestNAME(unittest.TestCase):\n def test_NAME(self): self.skipTest('')",
    "decorated": "@unittest.skip('')\nclass TestNAME(unittest.TestCase):\n def test_NAME(s): pass",
    "xfail_marker": "@pytest.mark.xfail\ndef test_NAME(): assert False",
}
SUITE = "import unittest\nheld = []\n@pytest.fixture\ndef skips(): pytest.skip()\n" + "".join(
    f"def test_before_{name}(): held.append(alloc(2 * MIB))\n"
    f"{code.replace('NAME', name)}\n"
    f"def test_after_{name}(): free(held.pop())\n"
    for name, code in SKIPS.items()
)


@pytest.mark.parametrize(
    "flags", [NO_PLUGIN, [], ["--gputrace-fail"]], ids=["bare", "plugin", "gate"]
)
def test_no_skip_excuses_the_leak_before_it_or_counts_as_failed(lab, flags):
    lab.script(SUITE + "def test_fails(): assert False", "test_suite.py")
    run = lab.run(*PYTEST, *flags)
    leaks = [("outlived-scope", f"test_before_{name}", 2 * MIB) for name in SKIPS]
    assert run.reasons() == sorted(leaks)
    # The library alone cannot see markers.
    unseen = ["test_xfail_marker"] if flags == NO_PLUGIN else []
    assert [short(test.id) for test in run.report.tests if test.failed] == [*unseen, "test_fails"]


@pytest.mark.parametrize("flags", [NO_PLUGIN, []], ids=["bare", "plugin"])
def test_what_a_skips_traceback_holds_is_no_leak(lab, flags):
    suite = """
        import gc, unittest
        class Tensor:
            def __init__(self): self.address = alloc(GIB)
            def __del__(self): free(self.address)
        def test_skips():
            tensor = Tensor()
            raise unittest.SkipTest
        def test_next(): gc.collect()
    """
    lab.script(suite, "test_suite.py")
    run = lab.run(*PYTEST, *flags).succeeded()
    assert (run.report.verdict, run.test("test_skips").raised) == ("clean", True)


def test_a_leak_whose_test_now_skips_is_not_mended(lab):
    suite = "def test_it(): pytest.skip() if 'SKIP' in os.environ else alloc(GIB)"
    old, new = (lab.plugin(suite, "--gputrace", env=env) for env in ({}, {"SKIP": 1}))
    diff = parse(lab.gputrace("diff", old.directory, new.directory, "--format=json").out)
    assert [(leak.status, leak.old_bytes) for leak in diff.leaks] == [("unknown", GIB)]
