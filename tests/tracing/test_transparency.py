"""The traced program notices nothing. Several tests catch other tracers' mistakes."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import GIB, MIB, ROOT, outside
from harness.lab import library, only


@pytest.mark.parametrize("has_driver", [True, False], ids=["driver", "no-driver"])
def test_look_ups_errno_and_the_process_are_as_untraced(lab, has_driver):
    """It covers catching every `cu` name, ignoring the handle, and exporting what is not there."""
    program = lab.compile("observe.c")
    if not has_driver:
        lab.remove_driver()
    untraced, traced = lab.untraced(program).succeeded(), lab.preloaded(program).succeeded()
    assert (traced.out, traced.err) == (untraced.out, untraced.err)
    assert "cuMemAlloc_v2: null, error" in traced.out
    assert ("errno 33" in traced.out) == traced.directory.exists() == has_driver


@pytest.mark.parametrize("order", ["{ours}:{theirs}", "{theirs}:{ours}"])
@pytest.mark.parametrize("route", ["linked", "dlsym", "lookup-v2"])
@pytest.mark.parametrize("kind", ["-DEXPORTS", "-DWRAPS_DLSYM"])
def test_another_cuda_hook_keeps_working_and_nothing_counts_twice(lab, order, route, kind):
    """Its `RTLD_NEXT` must start after it, not after us, or the call comes back without end."""
    program, theirs = (
        lab.compile("routes.c", "-l:libcuda.so.1"),
        lab.compile("other_hook.c", "-shared", kind),
    )
    alone = lab.untraced(program, route, env={"LD_PRELOAD": theirs}).succeeded()
    preloads = order.format(ours=library(), theirs=theirs)
    run = lab.preloaded(program, route, env={"LD_PRELOAD": preloads}).succeeded()
    assert run.out == alone.out
    assert (run.process().held_bytes, run.process().peak_bytes) == (6 * MIB, 8 * MIB)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["{ours}:{theirs}", "{theirs}:{ours}"])
def test_jemalloc_may_come_before_or_after(lab, order):
    env = {"LD_PRELOAD": order.format(ours=library(), theirs=outside.jemalloc())}
    run = lab.preloaded(lab.compile("unruly.c", "-l:libcuda.so.1"), "fork-under-threads", env=env)
    assert sum(process.held_bytes for process in run.succeeded().report.processes) == 40 * MIB
    assert (
        lab.python("alloc(MIB); assert 'jemalloc' in open('/proc/self/maps').read()", env=env)
        .process()
        .held_bytes
        == MIB
    )


def test_the_signature_follows_the_version_asked_for(lab):
    """A wrapper chosen by name would write eight bytes where the first version writes four."""
    run = lab.python("""
        call("cuInit", 0), make("cuCtxCreate", 0, 0)
        function, cells = c_uint64(), words(0, 0xABCD)
        call("cuGetProcAddress_v2", b"cuMemAlloc", byref(function), 2000, 0, 0)
        first = ctypes.CFUNCTYPE(c_int, ctypes.c_void_p, c_uint64)(function.value)
        assert first(cells, 0xFFFF << 32 | 3 * MIB) == 0 and cells[1] == 0xABCD
        assert first(cells, MIB) == 0
        call("cuMemFree", cells[0])
    """)
    assert run.process().held_bytes == 3 * MIB


NEWER = {"GPUTRACE_SIM_NEWER": "cuMemAlloc", "GPUTRACE_SIM_DRIVER_VERSION": 14000}


@pytest.mark.parametrize("look_up", ["by_version(b'cuMemAlloc')", "by_symbol('cuMemAlloc_v3')"])
def test_an_unknown_newer_signature_is_passed_through_and_reported(lab, look_up):
    code = f"""
        def by_version(name):
            call("cuGetProcAddress_v2", name, byref(found := c_uint64()), 14000, 0, 0)
            return found.value
        def by_symbol(name):
            return ctypes.cast(getattr(driver, name), ctypes.c_void_p).value
        def library_of(address):
            ctypes.CDLL(None).dladdr(c_uint64(address), place := (ctypes.c_char_p * 4)())
            return os.path.basename(place[0].decode())
        say(newer=library_of({look_up}), unchanged=library_of(by_version(b"cuMemFree")))
    """
    run = lab.python(code, env=NEWER)
    assert run.said == {"newer": "libcuda.so.1", "unchanged": "libgputrace.so"}
    assert "cuMemAlloc" in only(run.findings("blind")).message
    assert lab.gputrace("check", run.directory).status == 3


def test_a_free_that_was_never_seen_allocated_still_reaches_the_driver(lab):
    run = lab.python(
        """
        alloc(MIB)
        unseen = ctypes.CFUNCTYPE(c_int, ctypes.c_void_p, c_uint64)(unhooked())
        before = free_bytes()
        assert unseen(byref(address := c_uint64()), GIB) == 0 and free_bytes() == before - GIB
        free(address.value)
        assert free_bytes() == before
    """,
        env={"SYMBOL": symbol_address(lab, "cuMemAlloc_v2")},
    )
    assert (run.process().held_bytes, run.process().peak_bytes) == (MIB, MIB)


def test_a_pool_is_asked_a_last_time_before_it_is_destroyed(lab):
    """A call that we have not seen return, as another thread's may be, has shrunk it."""
    code = """
        start()
        pool = make("cuMemPoolCreate", words(1, 0, DEVICE, 0))
        make("cuMemAllocFromPoolAsync", 32 * MIB, pool, 0)
        call("cuMemFreeAsync", make("cuMemAllocFromPoolAsync", 128 * MIB, pool, 0), 0)
        assert ctypes.CFUNCTYPE(c_int)(unhooked())() == 0
        call("cuMemPoolDestroy", pool)
    """
    run = lab.python(code, env={"SYMBOL": symbol_address(lab, "cuCtxSynchronize")})
    device = only(run.process().devices)
    assert (device.held_bytes, device.cached_bytes) == (32 * MIB, 0)


def symbol_address(lab, name):
    table = lab.untraced("nm", "-D", f"{lab.simulator}/libcuda.so.1").out
    return re.search(rf"^(\w+) T {name}$", table, re.MULTILINE)[1]


def test_a_free_is_credited_to_the_device_that_had_the_memory(lab):
    lab.cards(GIB, GIB)
    run = lab.python("first = alloc(8 * MIB); start(1); alloc(2 * MIB); free(first)")
    assert [device.held_bytes for device in run.process().devices] == [0, 2 * MIB]


def test_a_stopped_or_killed_process_holds_nobody_up(lab):
    """Each is most likely caught inside a hook. A failed call takes no lock of the simulator's."""
    run = lab.python(
        """
        for number in [19, 9] * 5:
            victim = Worker()
            victim.ask("start()")
            victim.tell("[attempt('cuMemFree_v2', 8) for _ in iter(int, 1)]")
            time.sleep(0.02)
            victim.process.send_signal(number)
            alloc(256 * MIB)
        for victim in Worker.running:
            victim.kill()
        say(pid=os.getpid())
    """,
        timeout=60,
    )
    assert run.process(run.said.pid).held_bytes == 2560 * MIB
    assert run.findings("blind") == []


def test_the_library_needs_only_the_c_runtime_and_exports_no_stray_name(lab):
    dynamic = lab.untraced("readelf", "--dynamic", library()).out
    needed = set(re.findall(r"NEEDED.*\[(\w+)", dynamic))
    assert {"libc"} <= needed <= {"libc", "ld", "libdl", "libpthread", "librt"}
    exported = [
        line.split()[-1]
        for line in lab.untraced("nm", "-D", "--defined-only", library()).out.splitlines()
    ]
    others = {
        name
        for name in exported
        if not name.startswith(("cu", "exec", "posix_spawn", "llama_", "_ZN", "gputrace_"))
    }
    assert others == {
        "_exit",
        "chdir",
        "close",
        "dlclose",
        "dlsym",
        "dlvsym",
        "fexecve",
        "kill",
        "popen",
        "setenv",
        "system",
        "unsetenv",
    }
    assert "cuInit" not in exported


def test_a_bare_name_resolves_and_children_find_the_library_without_the_path(lab):
    lab.prepend("LD_LIBRARY_PATH", Path(library()).parent)
    code = f"os.environ['LD_LIBRARY_PATH'] = {lab.simulator!r}; Worker(cwd='/').ask('alloc(MIB)')"
    run = lab.python(code, env={"LD_PRELOAD": "libgputrace.so"})
    assert (run.err, run.process().held_bytes) == ("", MIB)


def test_the_real_dlsym_is_found_without_naming_a_glibc_version():
    sources = "".join(path.read_text() for path in (ROOT / "shim" / "src").rglob("*.rs"))
    assert "DLSYM" in sources
    assert "GLIBC_" not in sources


def test_a_full_log_stops_recording_and_the_program_goes_on(lab):
    lab.script(
        """
        import resource
        def test_churns():
            kept = alloc(GIB)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
            for _ in range(20_000): free(alloc(MIB))
            free(kept)
    """,
        "test_suite.py",
    )
    run = lab.preloaded(
        shutil.which("pytest", path=lab.env["PATH"]), "-p", "no:gputrace"
    ).succeeded()
    assert (run.report.verdict, run.findings("leak")) == ("incomplete", [])
    assert any("stopped recording" in finding.message for finding in run.findings("blind"))


@pytest.mark.parametrize(("seconds", "is_done"), [(0.05, True), (3600, False)])
def test_an_exit_waits_for_a_busy_autograd_thread_but_not_for_ever(lab, seconds, is_done):
    code = f"""
        import atexit, threading
        began, done = threading.Event(), []
        def work():
            with open("/proc/thread-self/comm", "w") as name: name.write("pt_autograd_0")
            began.set()
            while time.thread_time() < {seconds}: pass
            done.append(True)
        # It runs after the library's own function.
        atexit.register(lambda: say(is_done=bool(done)))
        start()
        threading.Thread(target=work, daemon=True).start()
        began.wait()
    """
    assert lab.python(code).said.is_done is is_done


@pytest.mark.slow
def test_pytorchs_autograd_thread_is_idle_when_python_finalizes(lab):
    code = """
        import atexit, pathlib, torch
        def states():
            lines = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/stat")]
            return [line.split()[2] for line in lines if "(pt_autograd" in line]
        atexit.register(lambda: say(states=states()))
        torch.ones(8, device="cuda", requires_grad=True).sum().backward()
    """
    lab.use_torch()
    assert set(lab.python(code).said.states) == {"S"}


@pytest.mark.slow
def test_cpythons_own_tests_give_the_same_results(lab):
    lab.remove_driver()
    done = lab.untraced(
        sys.executable, ROOT / "scripts" / "cpython-suite", timeout=1500
    ).succeeded()
    assert int(re.search(r"(\d+) tests, 0 differ", done.out)[1]) > 1000
