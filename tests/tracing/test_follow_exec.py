"""Children whose environment was cleared, or whose LD_PRELOAD was overwritten."""

import sys

import pytest

from harness import MIB
from harness.lab import library

STARTS = {
    "cleared": "subprocess.run(child, env=bare)",
    "overwritten": "subprocess.run(child, env={**os.environ, 'LD_PRELOAD': 'libm.so.6'})",
    "posix-spawn": "os.waitpid(os.posix_spawn(child[0], child, bare), 0)",
    "env-i": "subprocess.run(['env', '-i', *(f'{k}={v}' for k, v in bare.items()), *child])",
    "system": "del os.environ['LD_PRELOAD']; os.system(' '.join(child))",
    "shell": "os.system('unset LD_PRELOAD GPUTRACE_DIR; ' + ' '.join(child))",
    "exec": "os.environ.clear(); os.environ.update(bare); os.execv(child[0], child)",
}


@pytest.mark.parametrize("start", STARTS)
def test_a_child_is_followed_only_when_asked(lab, start):
    lab.script("alloc(3 * MIB); say(preloads=os.environ.get('LD_PRELOAD', ''))", "child.py")
    lab.script(f"""
        child = [sys.executable, "child.py"]
        kept = ("PYTHONPATH", "LD_LIBRARY_PATH", "GPUTRACE_SIM")
        bare = {{name: value for name, value in os.environ.items() if name.startswith(kept)}}
        {STARTS[start]}
    """)
    plain = lab.run(sys.executable, "main.py").succeeded()
    assert plain.report.processes == []
    followed = lab.run(sys.executable, "main.py", flags=["--follow-exec"]).succeeded()
    assert followed.process().held_bytes == 3 * MIB
    assert followed.said.preloads == ":".join(filter(None, [plain.said.preloads, library()]))


def test_a_followed_child_keeps_the_simulator(lab):
    lab.remove_driver()
    lab.script("alloc(MIB)")
    command = ["env", "-i", f"PYTHONPATH={lab.env['PYTHONPATH']}", sys.executable, "-B", "main.py"]
    run = lab.run(*command, flags=["--simulate", "1GiB", "--follow-exec"]).succeeded()
    assert run.process().held_bytes == MIB
