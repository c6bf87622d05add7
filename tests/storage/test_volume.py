"""More tensors than the log could list, and the cap on a run's size."""

import os
import signal
import subprocess
import sys
import time

import pytest

from harness import GIB, MIB
from harness.lab import BINARY, only

# With this cap, a run folds its tensors from the first.
SMALL = {"GPUTRACE_RUN_MIB": 64}
# More than the ring holds.
MANY = 70_000


def size_of(run):
    return sum(path.stat().st_size for path in run.directory.iterdir())


@pytest.mark.parametrize("how", ["gate", "bare_pytest"])
def test_an_engine_that_sees_no_boundary_has_exact_leaks_and_peaks(lab, how):
    code = f"""
        engine = Worker()
        engine.ask("exec('import tensors', globals())")
        def test_high(): engine.ask("tensors.churn({MANY}, 5 * GIB)")
        def test_keeps():
            engine.ask("tensors.churn({MANY}, 3 * GIB)")
            engine.ask("tensors.make(2 * GIB)")
        def test_frees_it_then_peaks():
            engine.ask("tensors.drop(max(tensors.live)), tensors.churn({MANY}, GIB)")
        def test_low(): engine.ask("tensors.churn({MANY})")
    """
    run = getattr(lab, how)(
        code, env=SMALL | {"GPUTRACE_WAIT": 0}, **({"wait": 0} if how == "gate" else {})
    )
    assert run.outcomes() == ([("FAILED", "test_keeps")] if how == "gate" else [])
    leak = only(finding for finding in run.report.findings if finding.fails)
    assert (leak.test, leak.bytes) == ("test_suite.py::test_keeps", 2 * GIB)
    cards = [only(test.devices) for test in run.report.tests]
    peaks = [card.pytorch_peak.allocated_bytes for card in cards]
    assert peaks == [5 * GIB, 3 * GIB, 2 * GIB, 3584]
    assert [test.peak_bytes for test in run.report.tests] == [5 * GIB, 3 * GIB, GIB, 3584]
    sites = run.process(leak.pid).tensor_sites
    assert sum(site.total_allocations for site in sites) == 4 * MANY + 4
    at_peak = only(site for site in sites if site.bytes_at_peak)
    functions = [frame.function for frame in at_peak.stack]
    assert (at_peak.bytes_at_peak, "spike" in functions) == (5 * GIB, True)
    assert size_of(run) < 9 * MIB


def test_a_kill_loses_no_young_tensor_and_invents_none(lab):
    script = lab.script(f"""
        import tensors
        old = tensors.make(GIB)
        tensors.churn({MANY})
        tensors.make(3 * MIB)
        tensors.drop(old)
        tensors.churn(10)
        os.kill(os.getpid(), 9)
    """)
    run = lab.preloaded(sys.executable, script, env=SMALL)
    assert run.status == -signal.SIGKILL
    held = only(site for site in run.process().tensor_sites if site.held_bytes)
    assert (held.held_bytes, run.report.verdict) == (3 * MIB, "clean")


@pytest.mark.slow
def test_folded_figures_equal_pytorchs_own(lab):
    lab.use_torch()
    code = """
        import random, torch, gputrace
        chance, live, stats = random.Random(3), [], []
        for number in range(4):
            torch.cuda.reset_peak_memory_stats()
            with gputrace.span(str(number)):
                for step in range(70_000):
                    if chance.randrange(40) < len(live):
                        del live[chance.randrange(len(live))]
                    else:
                        live.append(torch.empty(int(2 ** chance.uniform(0, 25)), device="cuda"))
                    if step % 30_000 == 0:
                        torch.cuda.empty_cache()
            now = torch.cuda.memory_stats()
            kinds = [(k, when) for when in ("current", "peak") for k in ("allocated", "reserved")]
            stats.append([now[f"{kind}_bytes.all.{when}"] for kind, when in kinds])
        say(stats=stats, made=now["allocation.all.allocated"])
        os._exit(0)
    """
    run = lab.python(code, env=SMALL)
    cards = [only(test.devices) for test in run.report.tests]
    moments = [[card.pytorch_after, card.pytorch_peak] for card in cards]
    ours = [[n for at in pair for n in (at.allocated_bytes, at.reserved_bytes)] for pair in moments]
    assert ours == run.said.stats
    sites = run.process().tensor_sites
    assert sum(site.total_allocations for site in sites) == run.said.made
    assert sum(site.bytes_at_peak for site in sites) == max(figures[2] for figures in ours)
    assert size_of(run) < 8 * MIB


def test_the_processes_of_a_run_share_its_cap_and_say_what_they_missed(lab):
    code = """
        def test_fills():
            for engine in [Worker(), Worker()]:
                engine.ask("__import__('tensors').churn(20_000)"), engine.stop()
        def test_keeps(): alloc(GIB)
    """
    run = lab.bare_pytest(code, env={"GPUTRACE_RUN_MIB": 4}).succeeded()
    assert 3 * MIB < size_of(run) <= 4 * MIB
    assert "used up their share" in only(run.findings("blind")).message
    assert only(run.findings("leak")).test == "test_suite.py::test_keeps"


@pytest.mark.parametrize("value", ["1GiB", "0", "-1", "9" * 30])
def test_a_cap_that_is_no_size_is_named_once_and_ignored(lab, value):
    run = lab.python("Worker().ask('alloc(MIB)')", env={"GPUTRACE_RUN_MIB": value})
    assert only(run.err.splitlines()).startswith(f'gputrace: GPUTRACE_RUN_MIB is "{value}"')
    assert run.process().held_bytes == MIB


def report_slowly(lab, run, errors):
    """Stops it for a second once it has begun to read. False if it was over by then."""
    command, env = [BINARY, "report", run.directory], lab.env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=errors) as process:
        while process.poll() is None:
            if len(os.listdir(tasks := f"/proc/{process.pid}/task")) > 1:
                time.sleep(0.02)
                process.send_signal(signal.SIGSTOP)
                time.sleep(1)
                is_reading = process.poll() is None and len(os.listdir(tasks)) > 1
                process.send_signal(signal.SIGCONT)
                return is_reading
    return False


def test_a_long_analysis_shows_progress_on_a_terminal_only(lab):
    run = lab.python("import tensors; tensors.churn(500_000)")
    screen, terminal = os.openpty()
    # A terminal that nobody reads fills up, and then the report waits for ever.
    with open(lab.path / "shown", "w") as shown:
        reader = subprocess.Popen("cat", stdin=screen, stdout=shown, stderr=subprocess.DEVNULL)
    with open(lab.path / "errors", "w") as file:
        for errors in (file, terminal):
            assert any(report_slowly(lab, run, errors) for _ in range(10))
    os.close(terminal), reader.wait(), os.close(screen)
    assert b"gputrace: reading the run" in (lab.path / "shown").read_bytes()
    assert (lab.path / "errors").read_text() == ""
