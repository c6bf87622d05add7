"""`gputrace why`, and what a Python process can notice of being open to the question."""

import contextlib
import subprocess
import sys

import pytest

from harness import MIB, outside
from harness.lab import BINARY, only, parse

SERVER = """
    class Session:
        def __init__(self): self.buffer = alloc(8 * MIB)
    table = alloc(256 * MIB)
    def serve(sessions):
        for number in range(20):
            free(alloc(MIB))
            sessions[f"user {number}"] = Session()
        alloc(2 * MIB)
        print(os.getpid(), flush=True)
        WAIT
    serve({})
"""
ASLEEP = "assert sys.stdin.read() == 'over'"
BUSY = "while not os.path.exists('over'): free(alloc(MIB))"


@contextlib.contextmanager
def serving(lab, wait=ASLEEP, python=sys.executable, **variables):
    """Yields the pid. The program must end well afterwards."""
    script, pipe = lab.script(SERVER.replace("WAIT", wait)), subprocess.PIPE
    command = [BINARY, "run", "--dir", lab.path / "run", "--", python, script]
    options = {"cwd": lab.path, "env": lab.env | variables, "text": True}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, **options) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            lab.write("over", "")
            out, err = process.communicate("over")
    assert (process.returncode, out, "Traceback" in err) == (0, "", False), err


def holds(lab, pid):
    answer = parse(lab.gputrace("why", pid, "--format=json").succeeded().out)
    return [(hold.bytes // MIB, hold.path) for hold in answer.kept_by]


EXPECTED = [(256, "__main__.table"), (160, "<locals of serve>.sessions[*].buffer")]


def test_a_sleeping_process_says_what_keeps_its_memory_as_often_as_it_is_asked(lab):
    with serving(lab) as pid:
        assert holds(lab, pid) == [*EXPECTED, (2, None)]
        text = lab.gputrace("why", pid).succeeded().out
    assert "160.00 MiB on GPU 0, kept by <locals of serve>.sessions[*].buffer, 20 alloc" in text
    assert "GROWTH 8.00 MiB a step" in text


def test_a_busy_process_answers_too(lab):
    with serving(lab, BUSY) as pid:
        assert holds(lab, pid)[:2] == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14"])
def test_each_python_answers(lab, version):
    lab.use_python(version)
    with serving(lab, python=outside.python(version)) as pid:
        assert holds(lab, pid)[:2] == EXPECTED


def test_a_process_with_the_library_alone_answers(lab):
    preload = ["env", f"LD_PRELOAD={lab.gputrace('lib').out.strip()}"]
    script = lab.script(SERVER.replace("WAIT", "sys.stdin.read()"))
    with lab.background(*preload, sys.executable, script) as process:
        assert holds(lab, process.pid)[:2] == EXPECTED
    assert "kept by <locals of serve>.sessions[*].buffer" in lab.gputrace("check").out


def test_a_search_leaves_the_main_thread_and_the_collection_of_garbage_as_they_were(lab):
    wait = f"{ASLEEP}; import gc, threading; assert gc.isenabled()"
    wait += "; assert threading.enumerate() == [threading.current_thread()]"
    wait += "; assert threading.main_thread() is threading.current_thread()"
    unimported = "sys.modules.pop('threading', None); "
    with serving(lab, unimported + wait) as pid:
        assert holds(lab, pid)[:2] == EXPECTED


@pytest.mark.parametrize(
    ("wait", "variables", "words"),
    [
        (f"sys.modules['gputrace'] = None; {ASLEEP}", {}, "pip install gputrace"),
        (ASLEEP, {"GPUTRACE_HOLDERS": "0"}, "GPUTRACE_HOLDERS"),
    ],
)
def test_a_process_that_cannot_answer_is_explained(lab, wait, variables, words):
    with serving(lab, wait, **variables) as pid:
        asked = lab.gputrace("why", pid)
    assert (asked.status, words in asked.err) == (1, True), asked


def test_a_process_that_is_not_traced_or_not_there_is_refused(lab):
    with lab.background(sys.executable, "-c", "print(flush=True); input()") as process:
        asked = lab.gputrace("why", process.pid)
        process.stdin.write(b"\n")
    assert (asked.status, "gputrace run" in asked.err) == (2, True), asked
    assert "no process" in lab.gputrace("why", process.pid).err


def test_a_sound_program_imports_nothing_and_keeps_its_signals(lab):
    code = """
        import atexit, signal
        def look():
            handled = [line for line in open("/proc/self/status") if line.startswith("Sig")]
            return set(sys.modules), handled[-3:], os.listdir("/proc/self/fd")
        # It runs after the library's own function.
        atexit.register(lambda: say(is_same=look() == before))
        start()
        before = look()
        kept = alloc(GIB)
        assert not any(name.startswith("gputrace") for name in before[0])
    """
    assert lab.run(sys.executable, lab.script(code)).succeeded().said.is_same


@pytest.mark.parametrize("ending", ["raise KeyError", "sys.exit(3)", "os._exit(4)"])
def test_a_search_at_exit_changes_neither_output_nor_status(lab, ending):
    code = f"kept = [(free(alloc(MIB)), alloc(8 * MIB)) for _ in range(20)]\n{ending}"
    script = lab.script(code)
    plain, traced = lab.untraced(sys.executable, script), lab.run(sys.executable, script)
    assert (traced.status, traced.out) == (plain.status, plain.out)
    assert traced.err.partition("gputrace: ")[0] == plain.err
    assert bool(only(traced.findings("growth")).held_by) == ("_exit" not in ending)
