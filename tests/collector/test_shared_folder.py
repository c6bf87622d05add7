"""One folder holds one run of `gputrace run`, and any number of processes that were told of it."""

import subprocess
import sys

from harness import MIB
from harness.lab import BINARY


def test_of_several_launchers_that_start_together_one_gets_the_folder(lab):
    command = [BINARY, "run", "--dir", "run", "--", sys.executable, lab.script("alloc(MIB)")]
    options = {"cwd": lab.path, "env": lab.env, "stderr": subprocess.PIPE, "text": True}
    launchers = [subprocess.Popen(command, **options) for _ in range(8)]
    refusals = [it.communicate()[1] for it in launchers if it.wait() != 0]
    assert sorted(launcher.returncode for launcher in launchers) == [0] + [2] * 7
    assert all("name another folder with --dir" in refusal for refusal in refusals)


def test_the_folder_is_taken_under_any_name_even_before_it_has_a_log(lab):
    (lab.path / "link").symlink_to("run")
    with lab.background(BINARY, "run", "--dir", "run", "--", "sh", "-c", "echo; cat"):
        for log in (lab.path / "run").glob("*.gtlog"):
            log.unlink()
        refused = lab.gputrace("run", "--dir", "link", "--", "touch", "ran")
    assert (refused.status, (lab.path / "ran").exists()) == (2, False)
    assert "another `gputrace run` is recording into" in refused.err


def test_a_rank_that_only_has_the_library_joins_a_launchers_folder(lab):
    folder = lab.path / "run"
    with lab.background(BINARY, "run", "--dir", folder, "--", "sh", "-c", "echo; cat"):
        rank = lab.python("alloc(MIB)", env={"GPUTRACE_DIR": folder})
    assert rank.process().held_bytes == MIB
