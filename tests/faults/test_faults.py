"""When the machine fails the tracer, the program goes on and the report says what was lost."""

import os
import re
import signal
import stat
import sys

import pytest

from harness import MIB
from harness.lab import BINARY, only, parse

CHURN = """
kept = alloc(MIB)
{trouble}
for _ in range(30_000):
    free(alloc(MIB))
free(kept)
print("result", 42)
sys.exit(5)
"""
FILL = """
with open("disk/filler", "wb", buffering=0) as filler:
    while os.statvfs("disk").f_bavail:
        filler.write(bytes(4096))
"""
LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_{}, ({}, {}))"


def assert_counted(report):
    blind = only(finding for finding in report.findings if finding.kind == "blind")
    assert 30_000 < int(re.search(r"missed (\d+) records", blind.message)[1]) < 61_000
    assert report.verdict == "incomplete"


@pytest.mark.parametrize(
    "trouble",
    [LIMIT.format("FSIZE", 70_000, -1), LIMIT.format("NOFILE", 3, 64)],
    ids=["size", "files"],
)
def test_a_limit_that_stops_the_log_is_counted(lab, trouble):
    run = lab.preloaded(sys.executable, lab.script(CHURN.format(trouble=trouble)))
    assert (run.status, run.out, run.err) == (5, "result 42\n", "")
    assert_counted(run.report)


def on_a_small_disk(lab, script):
    mount = "mkdir disk; mount -t tmpfs -o size=4m none disk; "
    return lab.untraced("unshare", "-rm", "sh", "-c", f"{mount}{script}; cp -r disk/run run")


@pytest.mark.parametrize("launch", ["env LD_PRELOAD=$({} lib)", "{} run --"])
def test_a_disk_that_fills_is_counted(lab, launch):
    lab.script(CHURN.format(trouble=FILL))
    done = on_a_small_disk(
        lab, f"GPUTRACE_DIR=disk/run {launch.format(BINARY)} python main.py; echo $?"
    )
    assert done.out == "result 42\n5\n"
    assert_counted(parse(lab.gputrace("report", "run", "--format=json").out))
    assert ("stopped recording and missed" in done.err) == ("run" in launch)


def test_a_child_that_finds_the_disk_full_is_missed_aloud(lab):
    lab.script(
        f"start()\n{FILL}\nchild = Worker()\nprint(child.ask('alloc(MIB) != 0'))\nchild.stop()"
    )
    done = on_a_small_disk(lab, f"LD_PRELOAD=$({BINARY} lib) GPUTRACE_DIR=disk/run python main.py")
    check = lab.gputrace("check", "run")
    assert (done.out, check.status, "could not be created" in check.out) == ("True\n", 3, True)


def test_a_process_with_no_descriptor_for_its_log_is_missed_aloud(lab):
    code = f"""
    start()
    child = Worker()
    child.ask("call('cuInit', 0)")
    child.ask("exec({LIMIT.format("NOFILE", 3, 64)!r})")
    child.ask("attempt('cuMemFree_v2', 8)")
    child.stop()
    """
    assert lab.python(code).report.verdict == "incomplete"


DELETES = """
def test_cleans_up():
    import shutil
    alloc(8 * MIB)
    shutil.rmtree(os.environ["GPUTRACE_DIR"], ignore_errors=True)

def test_later():
    child = Worker()
    child.ask("free(alloc(MIB))")
    child.stop()
"""


@pytest.mark.parametrize("way", ["bare", "plugin", "run"])
def test_a_run_whose_folder_was_deleted_is_never_clean(lab, way):
    if way == "run":
        run = lab.run(sys.executable, lab.script(f"{DELETES}\ntest_cleans_up()"))
    else:
        run = lab.bare_pytest(DELETES) if way == "bare" else lab.plugin(DELETES, "--gputrace")
        assert "2 passed" in run.out
    check = lab.gputrace("check", run.directory)
    assert (run.status, check.status, "was deleted" in check.out) == (0, 3, True)
    assert check.out.count("folder was deleted") <= 1


def test_a_copy_that_lacks_a_log_is_incomplete_and_so_is_its_pack(lab):
    run = lab.run(sys.executable, lab.script("alloc(MIB); say(pid=os.getpid())"))
    assert lab.gputrace("check", run.directory).status == 0
    only(run.directory.glob(f"{run.said.pid}-*.gtlog")).unlink()
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    for form in run.directory, "run.gtpack":
        check = lab.gputrace("check", form)
        assert (check.status, f"the log of pid {run.said.pid}, is gone" in check.out) == (3, True)


def test_damaged_settings_get_their_remedy_and_a_users_file_is_not_read(lab):
    run = lab.run("true")
    (run.directory / "settings-mine.json").write_text("[")
    assert lab.gputrace("check", run.directory).status == 0
    (run.directory / "settings.json").write_text("")
    check = lab.gputrace("check", run.directory)
    assert (check.status, "settings.json (remove it" in check.err) == (2, True)


@pytest.mark.parametrize("blocks", [0, 80, 200])
def test_a_file_size_limit_changes_nothing_for_the_command(lab, blocks):
    command = "sh -c 'echo result; (head -c 999999 /dev/zero > big) 2>&-; echo $?; exit 5'"
    script = f"(ulimit -f {blocks}; {BINARY} run --dir run -- {command} 2>&-; echo $?) | cat"
    assert lab.untraced("sh", "-c", script).out == f"result\n{128 + signal.SIGXFSZ}\n5\n"


COLLECTOR = """
import glob
alloc(MIB)
collector = int(glob.glob(os.environ["GPUTRACE_DIR"] + "/collector-*")[0].rsplit("-", 2)[1])
"""


def test_a_killed_collector_is_reported(lab):
    run = lab.run(sys.executable, lab.script(f"{COLLECTOR}os.kill(collector, 9); sys.exit(5)"))
    assert (run.status, run.report.verdict, run.process().held_bytes) == (5, "incomplete", MIB)
    assert "BLIND The collector" in run.err


def test_a_collector_that_stood_still_is_reported_with_the_time(lab):
    pause = "os.kill(collector, signal.SIGSTOP); time.sleep(11); os.kill(collector, signal.SIGCONT)"
    code = f"import signal{COLLECTOR}time.sleep(1); {pause}"
    run = lab.run(sys.executable, lab.script(code)).succeeded()
    assert re.search(r"not sampled for \d\d s", only(run.findings("blind")).message)


def test_a_runs_files_are_private_whatever_the_umask(lab):
    lab.script("def test_it(): alloc(8 * MIB)", "test_suite.py")
    (lab.path / "open").mkdir(mode=0o777)
    script = f"""
    umask 0
    {BINARY} run -- pytest -q
    pytest -q --gputrace
    LD_PRELOAD=$({BINARY} lib) pytest -q -p no:gputrace
    {BINARY} run --dir open -- pytest -q
    """
    lab.untraced("sh", "-ec", script).succeeded()
    runs = list((lab.path / "gputrace-runs").iterdir())
    files = [*runs, *(path for run in [*runs, lab.path / "open"] for path in run.iterdir())]
    assert len(runs) == 3
    assert [path.name for path in files if stat.S_IMODE(os.stat(path).st_mode) & 0o077] == []


def test_an_address_space_that_is_too_small_for_the_log_is_named_as_the_cause(lab):
    limit = ["sh", "-c", 'ulimit -v 900000; exec "$@"', "sh"]
    run = lab.preloaded(*limit, sys.executable, lab.script("start()")).succeeded()
    assert "raise `ulimit -v`, or lower GPUTRACE_RUN_MIB" in run.err
