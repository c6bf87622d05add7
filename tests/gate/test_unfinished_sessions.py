"""A session that never ended is never clean, and one that ended in any orderly way can be."""

import sys

import pytest

from harness import GIB
from harness.lab import NO_PLUGIN, PYTEST, only

SOUND = """
    def test_first(): free(alloc(MIB))
    def test_second(): free(alloc(MIB))
"""
# How the suite is traced: by `gputrace run` or the bare library, and with which flags.
MODES = {
    "gate": ("preloaded", "--gputrace-fail"),
    "plugin": ("run",),
    "collector": ("run", *NO_PLUGIN),
    "bare": ("preloaded", *NO_PLUGIN),
}
EACH_MODE = pytest.mark.parametrize("mode", MODES)
KILL = "os.kill(os.getpid(), 9)"
IS_WORKER = "'PYTEST_XDIST_WORKER' in os.environ"


def trace(lab, mode, hooks, *arguments, suite=SOUND):
    lab.script(hooks, "conftest.py")
    lab.script(suite, "test_suite.py")
    launch, *flags = MODES[mode]
    return getattr(lab, launch)(*PYTEST, *flags, *arguments)


def assert_never_ended(run):
    assert run.lab.gputrace("check", run.directory).status == 3, run
    message = only(run.findings("blind")).message
    assert "never ended" in message or "did not finish" in message


@EACH_MODE
def test_a_runner_killed_between_two_tests(lab, mode):
    run = trace(lab, mode, f"def pytest_runtest_logfinish(): {KILL}")
    assert_never_ended(run)
    assert only(run.findings("blind")).test == "test_suite.py::test_first"


@pytest.mark.parametrize("ending", ["os._exit(0)", "ctypes.CDLL(None).exit(0)"])
def test_a_runner_that_exits_between_two_tests(lab, ending):
    assert_never_ended(trace(lab, "collector", f"def pytest_runtest_logfinish(): {ending}"))


@EACH_MODE
def test_a_runner_killed_while_it_imports_the_tests(lab, mode):
    assert_never_ended(trace(lab, mode, "", suite=f"start(), {KILL}"))


@EACH_MODE
def test_an_xdist_worker_killed_between_two_tests(lab, mode):
    hooks = f"""
        def pytest_runtest_logfinish(nodeid):
            if {IS_WORKER} and "first" in nodeid: {KILL}
    """
    run = trace(lab, mode, hooks, "-n", "1")
    assert_never_ended(run)
    assert only(run.findings("blind")).test == "test_suite.py::test_first"


@pytest.mark.parametrize("mode", ["collector", "bare"])
def test_a_killed_controller_whose_workers_end_in_good_order(lab, mode):
    hooks = f"""
        def pytest_sessionfinish(): open("worker-ended", "w").close()
        def pytest_runtest_logfinish(nodeid):
            if not {IS_WORKER}: {KILL}
    """
    lab.write("pytest.sh", '"$@"; until test -e worker-ended; do sleep 0.05; done; sleep 1')
    lab.script(hooks, "conftest.py"), lab.script(SOUND, "test_suite.py")
    command = ["sh", "pytest.sh", *PYTEST, *NO_PLUGIN, "-n", "1"]
    assert_never_ended(getattr(lab, MODES[mode][0])(*command))


def test_the_parent_of_forked_tests_killed_between_two(lab):
    lab.use_pytest(8)
    run = trace(lab, "bare", f"def pytest_runtest_logfinish(): {KILL}", "--forked")
    assert_never_ended(run)


def test_a_leak_does_not_become_a_cycle_by_a_kill_during_the_gates_collection(lab):
    suite = f"""
        import gc
        kept = []
        def test_leaks():
            kept.append(alloc(GIB))
            gc.disable(), gc.callbacks.append(lambda *_: {KILL})
    """
    run = trace(lab, "gate", "", suite=suite)
    assert (run.status, run.findings("cycle")) == (-9, [])
    assert_never_ended(run)


def test_unittest_killed_between_two_classes(lab):
    lab.script(
        f"""
        import unittest
        class First(unittest.TestCase):
            def test_it(self): free(alloc(MIB))
        class Second(First):
            setUpClass = classmethod(lambda _: {KILL})
        """,
        "test_suite.py",
    )
    assert_never_ended(lab.run(sys.executable, "-m", "gputrace.unittest", "test_suite"))


ORDERLY = {
    "exitfirst": ("def pytest_runtest_call(): assert False", ["-x"]),
    "pytest-exit": ("import pytest\ndef pytest_runtest_logfinish(): pytest.exit('enough')", []),
    "collect-only": ("start()", ["--collect-only"]),
    "usage-error": ("start()", ["--no-such-flag"]),
    "xdist": ("", ["-n", "2"]),
}


@pytest.mark.parametrize("mode", ["plugin", "bare"])
@pytest.mark.parametrize("ending", ORDERLY)
def test_a_session_that_ends_in_good_order_is_clean(lab, ending, mode):
    hooks, arguments = ORDERLY[ending]
    assert trace(lab, mode, hooks, *arguments).report.verdict == "clean"


@pytest.mark.parametrize("release", [7, 8])
@pytest.mark.parametrize("arguments", [[], ["--forked"]], ids=["serial", "forked"])
def test_so_is_one_of_an_older_pytest(lab, release, arguments):
    lab.use_pytest(release)
    assert trace(lab, "collector", "", *arguments).succeeded().report.verdict == "clean"


@pytest.mark.parametrize("mode", ["plugin", "collector"])
def test_a_suite_that_leaves_by_os_exit_after_its_last_test_is_judged_whole(lab, mode):
    hooks = "def pytest_sessionfinish(): os._exit(0)"
    run = trace(lab, mode, hooks, suite=f"{SOUND}    def test_last(): alloc(GIB)")
    assert run.reasons() == [("outlived-scope", "test_last", GIB)]
