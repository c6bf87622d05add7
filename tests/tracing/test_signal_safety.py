"""The calls that a signal handler or a vforked child may make use no heap and take no lock."""

import sys

import pytest

from harness import MIB
from harness.lab import only

PRELUDE = """
    import glob, struct
    own = ctypes.CDLL(None)
    def in_handler(deed, number=0): own.in_handler(getattr(own, deed), number)
    def log_size_and_room():
        (path,) = glob.glob(f"{os.environ['GPUTRACE_DIR']}/{os.getpid()}-*.gtlog")
        with open(path, "rb") as log:
            end = struct.unpack("16xQ", log.read(24))[0] >> 16
        return os.path.getsize(path), os.path.getsize(path) - end
"""
SMALL_CAP = {"GPUTRACE_RUN_MIB": 1}


@pytest.fixture
def lab(lab):
    lab.prepend("LD_PRELOAD", lab.compile("no_heap.c", "-shared", "-fno-builtin"))
    return lab


def trace(lab, code, **env):
    return lab.preloaded(sys.executable, lab.script(f"{PRELUDE}    {code}"), env=env)


def test_the_preload_notices_a_use_of_the_heap(lab):
    run = trace(lab, "in_handler('use_heap', 8)")
    assert (run.status, run.err) == (70, "the heap was used\n")


@pytest.mark.parametrize("follow", [0, 1])
def test_exec_fills_the_log_to_its_cap(lab, follow):
    """The worker's log takes a part of the cap, so that it is the cap that stops this one."""
    code = "alloc(MIB), Worker().ask('start()'), in_handler('fail_to_exec', 5000)"
    run = trace(lab, code, GPUTRACE_FOLLOW_EXEC=follow, **SMALL_CAP).succeeded()
    assert "stopped recording" in only(run.findings("blind")).message


def test_the_log_grows_in_a_folder_with_a_long_path(lab):
    code = "alloc(MIB), in_handler('fail_to_exec', 1000), say(size=log_size_and_room()[0])"
    run = trace(lab, code, GPUTRACE_DIR=lab.path / ("x" * 200) / ("y" * 200)).succeeded()
    assert run.said.size > 1 << 17
    assert (run.report.verdict, run.process().held_bytes) == ("clean", MIB)


def test_the_close_of_an_exported_descriptor_meets_the_cap(lab):
    code = """start(); handle = create(2 * MIB, shareable=True)
    descriptors = [export(handle) for _ in range(32)]
    Worker().ask("sum(free(alloc(1)) is None for _ in range(20_000))")
    while log_size_and_room()[1] > 400: own.fail_to_exec(1)
    for descriptor in descriptors: in_handler("close_one", descriptor)
    say(pid=os.getpid(), room=log_size_and_room()[1])
    """
    run = trace(lab, code, **SMALL_CAP).succeeded()
    assert run.said.room < 24
    assert run.said.pid in [finding.pid for finding in run.findings("blind")]


@pytest.mark.parametrize(
    "deed", ["'start_child', 0", "'start_child', 1", "'look_up'"], ids=["fork", "vfork", "dlsym"]
)
def test_children_and_look_ups(lab, deed):
    run = trace(
        lab, f"start(), export(create(2 * MIB, shareable=True)), in_handler({deed})"
    ).succeeded()
    assert run.process().held_bytes == 2 * MIB


def test_a_handler_that_interrupts_pytest_between_two_tests(lab):
    lab.script(
        f"""{PRELUDE}
    def pytest_runtest_logfinish():
        in_handler("close_kill_and_chdir", os.getppid()), in_handler("start_child", 1)
    """,
        "conftest.py",
    )
    run = lab.bare_pytest("def test_one(): free(alloc(MIB))\ndef test_two(): pass").succeeded()
    assert (len(run.report.tests), run.report.verdict) == (2, "clean")


def test_a_pending_cancellation_does_not_act_inside_a_hook(lab):
    program = lab.compile("cancelled.c", "-l:libcuda.so.1")
    lab.untraced(program).succeeded()
    assert lab.preloaded(program).succeeded().process().held_bytes == 512 * MIB
