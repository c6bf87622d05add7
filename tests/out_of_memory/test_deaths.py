"""A process that died for want of memory fails the run, and one that recovered does not."""

import signal
import sys

import pytest

from harness import GIB, PROGRAMS
from harness.lab import only

TRY = """
        def fits(size):
            try: free(alloc(size))
            except RuntimeError: return False
            return True
"""


def headline(run):
    return only(line for line in run.err.splitlines() if line.startswith("gputrace: "))


def check(run):
    return run.lab.gputrace("check", run.directory)


def test_an_uncaught_failure_fails_the_run_with_or_without_a_collector(lab):
    script = lab.script("alloc(60 * GIB); alloc(30 * GIB)")
    for run in (lab.run(sys.executable, script), lab.preloaded(sys.executable, script)):
        found = only(run.findings("oom"))
        assert (run.status, found.fails, found.reason) == (1, True, "too-much")
        assert (run.report.verdict, only(run.report.runs).exit_code) == ("findings", 1)
        checked = check(run)
        assert checked.status == 1
        assert "1 place to mend; the command exited with code 1" in checked.out
        assert "died of this error: it exited with code 1" in checked.out


@pytest.mark.parametrize("ending", ["os._exit(3)", "sys.exit(3)", "os.abort()"])
def test_a_child_that_died_fails_the_run_although_its_parent_succeeded(lab, ending):
    code = f"""{TRY}
        if (child := os.fork()) == 0:
            alloc(GIB); time.sleep(0.5); fits(90 * GIB); {ending}
        # The child stays a zombie, so that the collector can read its signal on any kernel.
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT); time.sleep(0.5)
    """
    start = lab.run if "abort" in ending else lab.preloaded
    run = start(sys.executable, lab.script(code)).succeeded()
    found = only(run.findings("oom"))
    assert (found.fails, check(run).status) == (True, 1)
    assert ("SIGABRT" if "abort" in ending else "code 3") in " ".join(found.details)


def test_a_worker_that_passed_its_error_up_counts_if_the_command_then_failed(lab):
    code = """
        worker = Worker()
        result = worker.ask("start() and attempt('cuMemAlloc_v2', byref(c_uint64()), 90 * GIB)")
        worker.kill()
        sys.exit(result * int(sys.argv[1]))
    """
    failed, passed = (lab.run(sys.executable, lab.script(code), flag) for flag in (1, 0))
    assert [only(run.findings("oom")).fails for run in (failed, passed)] == [True, False]


@pytest.mark.parametrize("ending", ["pass", "raise ValueError"])
def test_a_search_for_the_batch_size_is_no_death_whatever_happens_later(lab, ending):
    code = f"""{TRY}
        size = 256 * GIB
        while not fits(size): size //= 2
        {ending}
    """
    run = lab.run(sys.executable, lab.script(code))
    found = only(run.findings("oom"))
    assert (found.fails, found.oom.count, check(run).status) == (False, 2, 0)
    assert "clean" not in headline(run)
    assert ("exited with code 1" in headline(run)) == (ending != "pass")


def test_only_the_last_failure_is_the_fatal_one(lab):
    code = f"""{TRY}
        fits(100 * GIB)
        alloc(50 * GIB)
        alloc(40 * GIB)
    """
    run = lab.preloaded(sys.executable, lab.script(code))
    assert [(found.bytes, found.fails) for found in run.findings("oom")] == [
        (40 * GIB, True),
        (100 * GIB, False),
    ]


def test_a_later_failure_at_the_same_line_is_its_own_finding_if_its_cause_is_another(lab):
    code = f"""{TRY}
        for size in (90 * GIB, 30 * GIB):
            if not fits(size) and Worker.running: sys.exit(1)
            alloc(GIB); Worker().ask("alloc(60 * GIB)")
    """
    run = lab.run(sys.executable, lab.script(code))
    assert [(found.reason, found.fails, found.oom.count) for found in run.findings("oom")] == [
        ("sibling", True, 1),
        ("too-much", False, 1),
    ]


def test_a_server_that_is_stopped_after_a_refused_request_did_not_die_of_it(lab):
    run = lab.run(
        sys.executable, lab.script(f"{TRY}        fits(90 * GIB); os.kill(os.getpid(), 15)")
    )
    assert (run.status, only(run.findings("oom")).fails) == (-signal.SIGTERM, False)
    assert "the command was killed by SIGTERM" in headline(run)


@pytest.mark.parametrize(
    ("engine", "stop", "fails"),
    [("sglang", "KILL", True), ("sglang", "TERM", False), ("vllm", "KILL", False)],
)
def test_only_sglang_ends_itself_with_sigkill(lab, engine, stop, fails):
    code = f"""
        import runpy, signal
        try: runpy.run_path("{PROGRAMS}/sized_engine.py")["main"]("{engine}", "0.9")
        except RuntimeError: os.kill(os.getpid(), signal.SIG{stop})
    """
    run = lab.run(sys.executable, lab.script(code), env={"BATCH": 30})
    oom = only(run.findings("oom"))
    assert (oom.oom.budget.engine, oom.fails) == (engine, fails)
    assert f"the command was killed by SIG{stop}" in headline(run)


def test_a_death_inside_the_programs_own_span_fails_the_run(lab):
    code = """
        import gputrace
        with gputrace.span("step"): alloc(90 * GIB)
    """
    assert only(lab.preloaded(sys.executable, lab.script(code)).findings("oom")).fails


def test_a_victim_in_a_suite_is_not_blamed_even_if_its_process_dies(lab):
    code = """
        def test_starts_an_engine():
            subprocess.run([sys.executable, "-c", "from cu import *; alloc(90 * GIB)"], check=True)
        def test_last(): alloc(90 * GIB)
    """
    run = lab.bare_pytest(code)
    assert [found.fails for found in run.findings("oom")] == [False, False]
    case = """
        import unittest
        class Case(unittest.TestCase):
            def test_last(self): alloc(90 * GIB)
    """
    lab.script(case, "cases.py")
    run = lab.run(sys.executable, "-m", "gputrace.unittest", "cases")
    assert (run.status, only(run.findings("oom")).fails) == (1, False)


@pytest.mark.parametrize(
    ("command", "words", "fields"),
    [
        ("exit 0", "clean", (0, None)),
        ("exit 7", "the command exited with code 7", (7, None)),
        ("kill -9 $$", "the command was killed by SIGKILL", (None, 9)),
    ],
)
def test_the_headline_tells_how_a_command_ended_that_never_used_the_gpu(
    lab, command, words, fields
):
    run = lab.run("sh", "-c", command)
    assert headline(run).startswith(f"gputrace: {words}")
    part = only(run.report.runs)
    assert ((part.exit_code, part.signal), check(run).status) == (fields, 0)
