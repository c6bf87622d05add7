"""The process tree, and processes that behave badly."""

import signal
import sys

import pytest

from harness import GIB, MIB
from harness.lab import library, only, parse


@pytest.fixture
def unruly(lab):
    return lab.compile("unruly.c", "-l:libcuda.so.1")


def holdings(run):
    return [process.held_bytes / MIB for process in run.report.processes if process.devices]


def test_every_way_to_start_a_child_joins_the_run_with_its_lineage(lab):
    lab.script("alloc(int(sys.argv[1]) * MIB)", "child.py")
    lab.script("""
        import multiprocessing
        if __name__ == "__main__":
            child = os.path.abspath("child.py")
            os.chdir("/")
            for size, method in enumerate(["fork", "spawn", "forkserver"], 1):
                context = multiprocessing.get_context(method)
                process = context.Process(target=alloc, args=[size * MIB])
                process.start(), process.join()
            subprocess.run([sys.executable, child, "4"])
            os.waitpid(os.posix_spawn(sys.executable, [sys.executable, child, "5"], os.environ), 0)
            os.system(f"{sys.executable} {child} 6; true")
            subprocess.run(["bash", "-c", f"(setsid {sys.executable} {child} 7 &) | cat"])
            say(pid=os.getpid())
    """)
    root = (
        lab.untraced(sys.executable, "main.py", env={"LD_PRELOAD": library()}).succeeded().said.pid
    )
    only((lab.path / "gputrace-runs").iterdir())
    processes = parse(lab.gputrace("report", "--format=json").out).processes
    assert [process.held_bytes / MIB for process in processes] == [1, 2, 3, 4, 5, 6, 7]
    assert all(root in [ancestor.pid for ancestor in process.ancestors] for process in processes)
    assert [process.parent_pid == root for process in processes] == [1, 1, 0, 1, 1, 0, 0]
    assert processes[5].ancestors[0].name == "sh"


def test_a_process_that_never_uses_cuda_writes_no_file(lab):
    run = lab.preloaded("sh", "-c", f"{sys.executable} -c 'print(1)'; ls /").succeeded()
    assert run.err == ""
    assert not run.directory.exists()


def test_a_retitled_process_has_its_new_name(lab):
    run = lab.python("""
        import setproctitle
        alloc(MIB)
        setproctitle.setproctitle("VLLM::EngineCore_DP0")
        alloc(MIB)
        Worker().ask("alloc(4 * MIB)")
        os._exit(0)
    """)
    assert run.report.processes[0].name == "VLLM::EngineCore_DP0"
    assert holdings(run) == [2, 4]


@pytest.mark.parametrize(
    ("deed", "expected"),
    [
        ("vfork", [4, 1]),
        ("raw-clone", [2, 1]),
        ("failed-exec", [2]),
        ("close-and-chdir", [2]),
        ("small-stack", [2]),
        ("fiber", [2]),
        ("fork-under-threads", [0] + [1] * 40),
    ],
)
def test_a_misdeed_changes_neither_the_program_nor_the_figures(lab, unruly, deed, expected):
    run = lab.preloaded(unruly, deed, env={"GPUTRACE_DIR": "relative"}).succeeded()
    assert sorted(holdings(run)) == sorted(expected)
    assert run.report.verdict == "clean"
    assert {site.stack[0].function for p in run.report.processes for site in p.sites} == {"take"}


def test_an_exec_in_place_gives_the_old_programs_memory_back(lab, unruly):
    run = lab.preloaded(unruly, "exec").succeeded()
    assert holdings(run) == [64, 1]
    assert run.report.devices[0].peak_bytes == 64 * MIB


def test_an_exec_into_a_program_with_no_log_is_no_leak(lab):
    run = lab.bare_pytest("""
        def test_replaced():
            engine = Worker()
            engine.ask("alloc(GIB)")
            engine.tell("os.execvp('cat', ['cat'])")
            while open(f"/proc/{engine.pid}/comm").read() != "cat\\n": time.sleep(0.01)
    """)
    assert run.test("test_replaced").peak_bytes == GIB
    assert run.reasons() == []


@pytest.mark.parametrize(
    ("deed", "status"), [("crash", -signal.SIGSEGV), ("abort", -6), ("_exit", 0)]
)
def test_the_log_is_whole_however_the_process_ends(lab, unruly, deed, status):
    run = lab.preloaded(unruly, deed)
    assert (run.status, holdings(run), run.report.verdict) == (status, [1], "clean")


def test_constructors_and_exit_handlers_are_traced(lab, unruly):
    assert holdings(lab.preloaded(unruly, "none", env={"EARLY": 1}).succeeded()) == [7]


@pytest.mark.parametrize("order", ["{ours}:{theirs}", "{theirs}:{ours}"])
def test_a_library_that_allocates_before_and_after_our_own_handlers_is_traced(lab, unruly, order):
    eager = lab.compile("module.c", "-shared", "-DNAME=f", "-DSIZE=1", "-DEAGER", "-l:libcuda.so.1")
    preloads = order.format(ours=library(), theirs=eager)
    assert holdings(lab.preloaded(unruly, "plain", env={"LD_PRELOAD": preloads}).succeeded()) == [
        25
    ]


def test_an_unloaded_librarys_addresses_do_not_name_its_successor(lab, unruly):
    libraries = [
        lab.compile("module.c", "-shared", f"-DNAME={name}", f"-DSIZE={size}", name=f"{name}.so")
        for name, size in [("early", 3), ("later", 2)]
    ]
    sites = lab.preloaded(unruly, "dlclose", *libraries).succeeded().process().sites
    assert [(site.stack[0].function, site.held_bytes / MIB) for site in sites] == [
        ("early", 3),
        ("later", 2),
    ]


def test_a_reused_pid_is_another_process(lab):
    """In a pid namespace of its own, a process can choose the next pid."""
    lab.script(
        """
        def test_kills_its_engine():
            engine = Worker()
            engine.ask("alloc(GIB)")
            engine.kill()
            time.sleep(0.02)
            with open("/proc/sys/kernel/ns_last_pid", "w") as last:
                last.write(str(engine.pid - 1))
            successor = Worker()
            assert successor.pid == engine.pid
            successor.ask("alloc(2 * MIB)")
        """,
        "test_suite.py",
    )
    namespace = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    run = lab.preloaded(*namespace, "pytest", "-p", "no:gputrace").succeeded()
    assert run.reasons() == [("outlived-scope", "test_kills_its_engine", 2 * MIB)]
