"""`ps`, `top` and `wait`."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pyte
import pytest

from harness import GIB
from harness.lab import BINARY, BYSTANDER, PYTEST, library, only, parse, wait_until

SUITE = """
import strays

def test_leaves():
    strays.orphan(3)

def test_works():
    worker = Worker()
    worker.ask("alloc(2 * GIB)")
    time.sleep(0.2)
    open("ready", "w").close()
    for line in sys.stdin:
        worker.ask(line.strip())
    worker.stop()
"""


@contextlib.contextmanager
def live_suite(lab):
    """Stays in its second test, and passes each line of its input to a worker."""
    lab.script(SUITE, "test_suite.py")
    env = lab.env | {"LD_PRELOAD": library(), "GPUTRACE_WAIT": "0.1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*PYTEST, "-s"], cwd=lab.path, env=env, text=True, **pipes) as suite:
        wait_until((lab.path / "ready").exists, "the second test")
        yield suite


def test_ps_shows_the_tree_with_tests_leftovers_and_foreigners(lab):
    with lab.background(*BYSTANDER) as bystander, live_suite(lab) as suite:
        view = parse(lab.gputrace("ps", "--format=json").succeeded().out)
        text = lab.gputrace("ps").succeeded().out
    card = only(view.devices)
    traced = {p.pid: share.traced_bytes for p in view.processes for share in p.devices.values()}
    rows = [
        (
            p.depth,
            p.role,
            p.started_by or p.running,
            traced.get(p.pid),
        )
        for p in view.processes
    ]
    assert rows == [
        (0, "leftover", "test_suite.py::test_leaves", 3 * GIB),
        (0, "parent", "test_suite.py::test_works", None),
        (1, "working", "test_suite.py::test_works", 2 * GIB),
        (0, "foreign", None, None),
    ]
    stray, runner, worker, foreign = view.processes
    assert (runner.pid, worker.parent_pid, foreign.pid) == (suite.pid, suite.pid, bystander.pid)
    assert (stray.is_orphan, worker.is_orphan, stray.name) == (True, False, "stray")
    assert sum(p.devices[card.uuid].card_bytes for p in (stray, worker, foreign)) == card.used_bytes
    assert (card.traced_bytes, [site.bytes for site in view.sites]) == (5 * GIB, [3 * GIB, 2 * GIB])
    line = only(line for line in text.splitlines() if "LEFTOVER" in line)
    assert line.split()[:5] == [str(stray.pid), "stray", "0", "3.00", "GiB"]
    assert "FOREIGN" in only(line for line in text.splitlines() if f" {bystander.pid} " in line)


def test_ps_works_with_no_run_and_with_no_nvml(lab):
    with lab.background(*BYSTANDER):
        text = lab.gputrace("ps").succeeded().out
    assert "FOREIGN" in text
    assert "There is no run here" in text
    run = lab.python("import strays; strays.orphan()")
    lab.write("broken/libnvidia-ml.so.1", "")
    lab.prepend("LD_LIBRARY_PATH", lab.path / "broken")
    text = lab.gputrace("ps", run.directory).succeeded().out
    assert "2.00 GiB" in text
    assert "NVML could not be asked" in text
    assert lab.gputrace("ps", "nowhere").status == 2


class Terminal:
    def __init__(self, lab, *command):
        self.main, self.other = pty.openpty()
        termios.tcsetwinsize(self.other, (30, 140))
        self.screen = pyte.Screen(140, 30)
        self.stream = pyte.ByteStream(self.screen)
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], self.other)
        env = lab.env | {"TERM": "xterm"}
        self.process = subprocess.Popen(
            command, cwd=lab.path, env=env, start_new_session=True, **ends
        )

    def shows(self, *parts):
        def is_there():
            while select.select([self.main], [], [], 0)[0]:
                self.stream.feed(os.read(self.main, 65536))
            return any(all(part in line for part in parts) for line in self.screen.display)

        wait_until(is_there, f"{parts} on the screen")

    def is_cooked(self):
        return bool(termios.tcgetattr(self.other)[3] & termios.ICANON)


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM])
def test_top_follows_the_run_and_puts_the_terminal_back(lab, ending):
    with live_suite(lab) as suite:
        top = Terminal(lab, BINARY, "top", "--interval=0.05")
        try:
            top.shows("stray", "3.00 GiB", "LEFTOVER", "test_leaves")
            top.shows("3.00 GiB", "cu.py:", "in alloc")
            assert not top.is_cooked()
            print("alloc(60 * GIB)", file=suite.stdin, flush=True)
            top.shows("62.00 GiB", "test_works")
            top.shows("█")
            os.write(top.main, b" ")
            top.shows("PAUSED")
            if isinstance(ending, str):
                os.write(top.main, ending.encode())
            else:
                top.process.send_signal(ending)
            assert (top.process.wait(30), top.is_cooked()) == (0, True)
        finally:
            top.process.kill()


def test_top_shows_growth_as_it_happens(lab):
    variables = [f"LD_PRELOAD={library()}", f"GPUTRACE_DIR={lab.path / 'run'}"]
    code = """
    start(), print(flush=True), sys.stdin.readline()
    for _ in range(50):
        free(alloc(MIB))
        alloc(8 * MIB)
    sys.stdin.read()
    """
    with lab.background("env", *variables, sys.executable, lab.script(code)) as server:
        top = Terminal(lab, BINARY, "top", "run", "--interval=0.05")
        try:
            top.shows(str(server.pid))
            server.stdin.write(b"\n"), server.stdin.flush()
            top.shows("GROWTH", "8.00 MiB a step, 400.00 MiB in 50 steps")
            top.shows(f"a minute in pid {server.pid}")
        finally:
            top.process.kill()


def test_without_a_terminal_top_points_to_ps(lab):
    done = lab.gputrace("top")
    assert (done.status, done.out) == (2, "")
    assert "`gputrace ps`" in done.err


@pytest.mark.driver
def test_wait_names_the_holders_and_ends_when_they_do(lab):
    run = lab.python("import strays; say(pid=strays.orphan())")
    with lab.background(*BYSTANDER) as bystander:
        late = lab.gputrace("wait", run.directory, "--timeout=0.2")
        assert late.status == 1
        assert f"pid {run.said.pid} (stray) holds 2.00 GiB on GPU 0" in late.out
        assert str(bystander.pid) not in late.out
        command = [BINARY, "wait", run.directory, "--format=json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=lab.env, text=True, **pipes) as waiting:
            assert "waiting: this run still has 2.00 GiB in 1 process" in waiting.stderr.readline()
            os.kill(run.said.pid, signal.SIGKILL)
            assert (parse(waiting.stdout.read()).timed_out, waiting.wait()) == (False, 0)


def test_wait_for_free_memory_looks_only_at_the_selected_cards(lab):
    lab.cards(4 * GIB, 4 * GIB)
    with lab.background(*BYSTANDER) as bystander:
        wait = ["wait", "--free", "3.5GiB", "--timeout=0.1"]
        assert lab.gputrace(*wait, env={"CUDA_VISIBLE_DEVICES": "1"}).status == 0
        late = lab.gputrace(*wait, env={"CUDA_VISIBLE_DEVICES": "1,0"})
    assert (late.status, f"pid {bystander.pid} " in late.out) == (1, True)
    for size, cause in [("5GiB", "only 4.00 GiB"), ("lots", "not a size"), ("3", "such as 3GiB")]:
        refused = lab.gputrace("wait", "--free", size)
        assert (refused.status, cause in refused.err) == (2, True)
