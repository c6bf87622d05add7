"""A job's time-out: SIGTERM, and then SIGKILL."""

import contextlib
import os
import signal
import subprocess

import pytest

from harness.lab import BINARY, NO_PLUGIN, PYTEST, only, parse, wait_until

SUITE = """
    import signal
    kept = []
    def test_leak(): kept.append(alloc(GIB))
    def test_hangs():
        signal.signal(signal.SIGTERM, getattr(signal, os.environ["ON_SIGTERM"]))
        open("ready", "w").close()
        time.sleep(200)
"""
LINGERING = """
    def test_leak(): Worker(linger=200).ask("alloc(GIB)")
"""
FOUND = "1.00 GiB on GPU 0"


@contextlib.contextmanager
def job(lab, suite, *command, **env):
    """In a group of its own, which is killed at the end."""
    lab.script(suite, "test_suite.py")
    command = [BINARY, "run", "--dir", "run", "--wait=100", "--", *(command or PYTEST + NO_PLUGIN)]
    with (lab.path / "log").open("w") as log:
        options = {"cwd": lab.path, "env": lab.env | env, "stdout": log, "stderr": log}
        with subprocess.Popen(command, start_new_session=True, **options) as process:
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def has_said(lab, text):
    return lambda: text in (lab.path / "log").read_text()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_command_that_obeys_gets_its_report(lab, send):
    with job(lab, SUITE, ON_SIGTERM="SIG_DFL") as process:
        wait_until((lab.path / "ready").exists, "the test")
        send(process.pid, signal.SIGTERM)
        assert process.wait(60) == -signal.SIGTERM
    log = (lab.path / "log").read_text()
    assert FOUND in log
    assert "test_hangs did not finish" in log
    assert "test_leak" in (lab.path / "run/report.html").read_text()


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_report_does_not_wait_for_a_command_that_ignores_the_signal(lab, send):
    with job(lab, SUITE, ON_SIGTERM="SIG_IGN") as process:
        wait_until((lab.path / "ready").exists, "the test")
        send(process.pid, signal.SIGTERM)
        wait_until(has_said(lab, "report.html"), "the report")
        assert process.poll() is None
    assert has_said(lab, FOUND)()
    assert "test_leak" in (lab.path / "run/report.html").read_text()
    lab.gputrace("pack", "run", "-o", "run.gtpack").succeeded()
    assert lab.gputrace("check", "run.gtpack").status == 1


def test_nor_for_a_process_that_may_yet_let_go(lab):
    with job(lab, LINGERING) as process:
        wait_until(has_said(lab, "1 passed"), "the tests")
        process.terminate()
        wait_until(has_said(lab, "report.html"), "the report")
    assert has_said(lab, FOUND)()


@pytest.mark.parametrize(("ending", "is_reaped"), [("wait", True), ("exit", False)])
def test_a_suite_is_a_leftover_only_if_its_script_was_killed(lab, ending, is_reaped):
    suite = " ".join([*PYTEST, "--gputrace"])
    script = f"{suite} & until test -e ready; do sleep 0.05; done; {ending}"
    with job(lab, SUITE, "sh", "-c", script, ON_SIGTERM="SIG_DFL") as process:
        wait_until((lab.path / "ready").exists, "the test")
        if is_reaped:
            process.terminate()
        process.wait(60)
        reaped = parse(lab.gputrace("reap", "run", "--yes", "--format=json").succeeded().out)
    assert (len(reaped.processes), len(reaped.spared)) == (is_reaped, not is_reaped)
    assert only(reaped.processes + reaped.spared).name.startswith("python")
