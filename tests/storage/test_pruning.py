"""Old runs leave the default folder, and nothing else does."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from harness.lab import BINARY, PYTEST, library, only, wait_for_end, wait_until

EAGER = {"GPUTRACE_KEEP_RUNS": 1, "GPUTRACE_KEEP_DAYS": 0}


def folders(lab):
    return set((lab.path / "gputrace-runs").glob("*"))


def begin(lab, *command, env=None):
    """The folder of a new run."""
    before = folders(lab)
    lab.gputrace("run", "--", *command or ["true"], env=env).succeeded()
    return only(folders(lab) - before)


def allocating(lab):
    return sys.executable, lab.script("alloc(MIB)")


def age(run, days):
    then = time.time() - days * 86400
    for path in [*run.iterdir(), run]:
        os.utime(path, (then, then))


def test_by_default_a_run_goes_once_twenty_are_newer_and_it_is_a_day_old(lab):
    runs = [begin(lab, *allocating(lab)), *(begin(lab) for _ in range(21))]
    assert folders(lab) == set(runs)
    for place, run in enumerate(runs):
        age(run, 1.1 - place / 1000)
    os.utime(runs[1] / "settings.json", (time.time() - 0.9 * 86400,) * 2)
    newest = begin(lab)
    assert folders(lab) == {runs[1], *runs[3:], newest}


def test_the_plugin_prunes_by_the_projects_settings_whatever_made_the_runs(lab):
    lab.script("def test_one(): free(alloc(MIB))", "test_suite.py")
    lab.gputrace("run", "--simulate=1GiB", "--", *PYTEST, "--gputrace").succeeded()
    lab.untraced(*allocating(lab), env={"LD_PRELOAD": library()}).succeeded()
    lab.untraced(*PYTEST, "--gputrace", "-n2").succeeded()
    old = folders(lab)
    assert len(old) == 3
    for run in old:
        age(run, 3)
    lab.write("pyproject.toml", "[tool.gputrace]\nkeep-runs = 1\nkeep-days = 2.5")
    lab.untraced(*PYTEST, "--gputrace", env={"GPUTRACE_KEEP_RUNS": "all"}).succeeded()
    young = only(folders(lab) - old)
    assert folders(lab) == {*old, young}
    lab.untraced(*PYTEST, "--gputrace").succeeded()
    assert folders(lab) & {*old, young} == {young}


@pytest.mark.parametrize("note", ["notes.md", "settings-mine.json", "report.html.old"])
def test_what_the_user_named_or_added_to_stays(lab, note):
    plain, noted, renamed, linked = (begin(lab, *allocating(lab)) for _ in range(4))
    (noted / note).write_text("the leak of Tuesday")
    renamed.rename(f"{renamed}.keep")
    linked.rename(lab.path / "moved"), linked.symlink_to(lab.path / "moved")
    for name in ["nightly", "20200101-000000-4194000", "20200101-000000-4194000-abcd"]:
        lab.gputrace("run", "--dir", f"gputrace-runs/{name}", "true", env=EAGER).succeeded()
    lab.write("gputrace-runs/photos.removed/cat.png", "")
    before = folders(lab)
    assert plain in before, "a run in a folder that the user named prunes nothing"
    newest = begin(lab, env=EAGER)
    assert folders(lab) == before - {plain} | {newest}
    assert list((lab.path / "moved").glob("*.gtlog"))


@pytest.mark.parametrize(
    "survivor", ["alloc(MIB); import setproctitle as it; it.setproctitle('x' * 99999)", "pass"]
)
def test_a_run_stays_until_its_last_process_ends_even_one_with_no_log(lab, survivor):
    waits = "while not os.path.exists('go'): time.sleep(0.01)"
    script = lab.script(f"{survivor}\nos.symlink(str(os.getpid()), 'pid')\n{waits}", "orphan.py")
    try:
        run = begin(lab, "sh", "-c", f"{sys.executable} {script} &")
        wait_until((lab.path / "pid").is_symlink, "the orphan")
        begin(lab, env=EAGER)
        assert run.exists()
    finally:
        lab.write("go", "")
    wait_for_end(os.readlink(lab.path / "pid"), "the orphan")
    begin(lab, env=EAGER)
    assert not run.exists()


def test_a_run_that_is_still_going_stays(lab):
    with lab.background(BINARY, "run", "--", "env", "-i", "sh", "-c", "echo ready; read line"):
        going = only(folders(lab))
        begin(lab, env=EAGER)
        assert going.exists()
    begin(lab, env=EAGER)
    assert not going.exists()


def test_processes_that_cannot_be_seen_keep_a_run_unless_this_machine_has_restarted(lab):
    namespaces = [
        "unshare",
        "--user",
        "--map-root-user",
        "--uts",
        "--pid",
        "--fork",
        "--mount-proc",
    ]
    rename = [sys.executable, "-c", "import socket; socket.sethostname('another-node')"]
    command = " ".join(map(str, allocating(lab)))
    contained = begin(lab, *namespaces, "sh", "-c", command)
    remote = begin(lab, *namespaces, "sh", "-c", f'"$@" && {command}', "sh", *rename)
    begin(lab, env=EAGER)
    assert folders(lab) >= {contained, remote}
    uptime = float(Path("/proc/uptime").read_text().split()[0])
    age(contained, uptime / 86400 + 1), age(remote, uptime / 86400 + 1)
    begin(lab, env=EAGER)
    assert folders(lab) & {contained, remote} == {remote}


def test_a_removal_that_was_cut_short_is_finished(lab):
    run = begin(lab, *allocating(lab))
    shutil.copytree(run, f"{run}.removed")
    assert folders(lab) > {run}
    newest = begin(lab)
    assert folders(lab) == {run, newest}


@pytest.mark.parametrize(
    ("name", "value"), [("RUNS", "0"), ("RUNS", "-1"), ("DAYS", "-1"), ("DAYS", "a week")]
)
def test_a_bad_rule_is_refused_before_anything_is_removed(lab, name, value):
    run = begin(lab)
    refused = lab.gputrace("run", "true", env=EAGER | {f"GPUTRACE_KEEP_{name}": value})
    assert (refused.status, folders(lab)) == (2, {run})
    assert f'GPUTRACE_KEEP_{name}: `keep-{name.lower()}`: "{value}" is n' in refused.err
