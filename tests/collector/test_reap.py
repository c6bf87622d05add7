"""`reap` ends a run's leftovers, and nothing else."""

import shutil
import sys

import pytest

from harness import GIB, ROOT
from harness.lab import BINARY, BYSTANDER, is_running, only, parse


def leave(lab, code):
    return lab.python(f"import strays\n{code}")


def reap(lab, run, *flags):
    done = lab.gputrace("reap", run.directory, "--format=json", *flags)
    return done.status, parse(done.out)


@pytest.mark.driver
def test_it_lists_and_then_ends_exactly_the_leftovers(lab):
    other = leave(lab, "say(pid=strays.orphan(1))")
    run = leave(lab, "say(mild=strays.holder(2), stubborn=strays.orphan(3, 'stubborn'))")
    mild, stubborn = run.said.mild, run.said.stubborn
    with lab.background(*BYSTANDER) as bystander:
        listing = lab.gputrace("reap", run.directory).succeeded().out
        assert "2 leftover processes with 5.00 GiB; `gputrace reap --yes`" in listing
        assert all(map(is_running, (mild, stubborn)))
        status, reaped = reap(lab, run, "--yes", "--grace=1")
        assert [(p.pid, p.bytes, p.outcome) for p in reaped.processes] == [
            (stubborn, 3 * GIB, "killed"),
            (mild, 2 * GIB, "terminated"),
        ]
        assert (status, reaped.memory_is_back) == (0, True)
        assert not any(map(is_running, (mild, stubborn)))
        assert all(map(is_running, (bystander.pid, other.said.pid)))
    assert "left no process" in lab.gputrace("reap", run.directory, "--yes").succeeded().out


@pytest.mark.parametrize("owner", ["heir()[1]", "start('fork', 2, 'plain')[1]"])
def test_it_ends_the_fork_that_would_keep_the_memory(lab, owner):
    run = lab.run(
        sys.executable, lab.script(f"import strays; say(fork=strays.{owner})"), flags=["--wait=0.1"]
    )
    status, reaped = reap(lab, run, "--yes")
    assert (status, reaped.memory_is_back, is_running(run.said.fork)) == (0, True, False)
    assert sum(process.bytes for process in reaped.processes) == 2 * GIB
    assert reaped.spared == []
    lab.gputrace("wait", run.directory, "--timeout=0").succeeded()
    assert "left no process" in lab.gputrace("reap", run.directory).out


def test_an_untraced_descendant_is_named_and_left_alone(lab):
    run = leave(lab, "alloc(1); say(pid=strays.holder(env=os.environ | {'LD_PRELOAD': ''}))")
    out = lab.gputrace("reap", run.directory, "--yes").succeeded().out
    assert f"pid {run.said.pid} (stray), 2.50 GiB: left alone, since it is not traced" in out
    assert is_running(run.said.pid)


def in_namespace(lab, script):
    """With pids of its own, so that one can be given out again."""
    words = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    return lab.untraced(*words, "sh", "-ec", script).succeeded()


def test_a_reused_pid_is_spared(lab):
    lab.script("import strays; print(strays.orphan())")
    script = f"""
    pid=$(LD_PRELOAD=$({BINARY} lib) GPUTRACE_DIR=run STRAYS=/dev/null python main.py)
    {BINARY} reap run
    kill -9 $pid
    while [ -e /proc/$pid ]; do sleep 0.05; done
    echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
    sleep 100 &
    test $! = $pid
    {BINARY} reap --yes run
    sleep 0.2
    grep State /proc/$pid/status
    """
    out = in_namespace(lab, script).out
    assert "1 leftover process" in out
    assert "left no process" in out
    assert "S (sleeping)" in out


@pytest.mark.parametrize("part", ["boot_id", "namespace"])
def test_a_run_from_elsewhere_is_never_acted_on(lab, part):
    run = leave(lab, "say(pid=strays.orphan())")
    lab.write("boot_id", "00000000-0000-0000-0000-000000000000\n")
    reap_it = f"{BINARY} reap --yes {run.directory}"
    if part == "namespace":
        done = in_namespace(lab, reap_it)
    else:
        script = f"mount --bind boot_id /proc/sys/kernel/random/boot_id; {reap_it}"
        done = lab.untraced("unshare", "-rm", "sh", "-ec", script).succeeded()
    assert "another machine, boot or container" in done.err
    assert is_running(run.said.pid)


def test_in_a_live_run_it_ends_only_what_a_test_abandoned(lab):
    code = f"""
    import strays

    @pytest.fixture(scope="session")
    def server():
        pid = strays.orphan(1)
        yield pid
        os.kill(pid, 9)

    def test_leaves(server):
        say(server=server, left=strays.holder(2))

    def test_reaps(server):
        own = Worker()
        own.ask("alloc(GIB)")
        time.sleep(0.3)
        out = subprocess.check_output([{BINARY!r}, "reap", "--yes", "--format=json"])
        say(reaped=[process["pid"] for process in json.loads(out)["processes"]])
        assert own.ask("1") == 1
        own.stop()
    """
    run = lab.plugin(code, "--gputrace-wait=0.1", "-s").succeeded()
    assert run.said.reaped == [run.said.left]


def test_a_live_program_with_no_tests_is_left_alone(lab):
    code = f"""
    import strays
    pid = strays.orphan()
    say(pid=pid, out=subprocess.check_output([{BINARY!r}, "reap", "--yes"], text=True))
    """
    run = lab.python(code)
    assert f"pid {run.said.pid} (stray), 2.00 GiB: left alone, since it is still" in run.said.out
    assert is_running(run.said.pid)


def test_run_reaps_at_its_end_and_still_reports(lab):
    script = lab.script("import strays; say(pid=strays.orphan()); sys.exit(7)")
    lab.remove_driver()
    run = lab.run(sys.executable, script, flags=["--reap", "--wait=0.2", "--simulate=8GiB"])
    assert (run.status, is_running(run.said.pid)) == (7, False)
    assert "Ended 1 process; 2.00 GiB is back." in run.err
    assert only(run.findings("orphan")).bytes == 2 * GIB


def test_one_leak_costs_one_failure(lab):
    shutil.copytree(ROOT / "examples" / "leaked_engine", lab.path, dirs_exist_ok=True)
    lab.cards(round(79.25 * GIB))
    run = lab.gate(None, "--gputrace-reap")
    assert run.outcomes() == [("FAILED", "test_smoke")]
    assert "\n1 failed, 17 passed in" in run.out
    failure = run.out.partition("= FAILURES =")[2].partition("= gputrace =")[0]
    assert "LEAK  56.03 GiB" in failure
    assert "Ended 1 process; 56.03 GiB is back." in failure


def test_without_the_gate_it_reaps_and_fails_nothing(lab):
    code = """
    import strays

    def test_leaves():
        strays.holder(60)

    def test_needs_the_room():
        free(alloc(60 * GIB))
    """
    run = lab.plugin(code, "--gputrace-reap", "--gputrace-wait=0.2").succeeded()
    assert "reaped after test_suite.py::test_leaves: Ended 1 process" in run.out
    assert run.reasons() == [("outlived-scope", "test_leaves", 60 * GIB)]


def test_the_plugin_spares_a_fixtures_process_and_another_workers(lab):
    code = """
    import pathlib, strays

    def await_file(name):
        while not pathlib.Path(name).exists():
            time.sleep(0.02)

    @pytest.fixture(scope="module")
    def server():
        worker = Worker()
        yield worker
        worker.stop()

    @pytest.mark.xdist_group("a")
    def test_leaves(server):
        await_file("busy")
        server.ask("alloc(2 * GIB)")
        pathlib.Path("left").write_text(str(strays.holder()))

    @pytest.mark.xdist_group("a")
    def test_after(server):
        pathlib.Path("reaped").touch()
        assert server.ask("1") == 1

    @pytest.mark.xdist_group("b")
    def test_beside():
        worker = Worker()
        worker.ask("alloc(GIB)")
        pathlib.Path("busy").touch()
        await_file("reaped")
        assert worker.ask("1") == 1
        worker.stop()
    """
    run = lab.gate(code, "--gputrace-reap", "-n2", "--dist=loadgroup", "--timeout=100")
    assert run.outcomes() == [("FAILED", "test_leaves")]
    assert not is_running(int((lab.path / "left").read_text()))
