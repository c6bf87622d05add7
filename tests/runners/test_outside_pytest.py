"""The Python API, shell scripts, unittest, CTest and cargo-nextest."""

import sys

import pytest

from harness import GIB, MIB, PROGRAMS, outside
from harness.lab import only

WAIT = {"GPUTRACE_WAIT": 0.5}


def test_spans_outside_a_test_are_judged_as_tests_and_nest(lab):
    run = lab.python("""
        import gputrace
        with gputrace.span("epoch 1"):
            with gputrace.span("forward"):
                free(alloc(GIB)), alloc(4 * MIB)
        @gputrace.span("epoch 2")
        def train(): free(alloc(2 * GIB))
        train()
    """)
    figures = [(test.id, test.within, test.peak_bytes) for test in run.report.tests]
    assert figures == [
        ("epoch 1", None, GIB),
        ("forward", "epoch 1", GIB),
        ("epoch 2", None, 2 * GIB),
    ]
    assert run.reasons() == [("outlived-scope", "epoch 1", 4 * MIB)]


def test_no_leaks_raises_for_any_process_and_passes_other_errors_on(lab):
    run = lab.python(
        """
        import gputrace
        def attempt(work):
            try:
                with gputrace.no_leaks(): work()
            except gputrace.LeakError as error:
                return error.leaked_bytes, "main.py" in str(error) or "cu.py" in str(error)
            except ZeroDivisionError:
                return "its own"
        works = [lambda: free(alloc(GIB)), lambda: alloc(2 * MIB)]
        works += [lambda: Worker().ask("alloc(GIB)"), lambda: 1 / 0]
        say(results=[attempt(work) for work in works])
    """,
        env=WAIT,
    )
    assert run.said.results == [None, [2 * MIB, True], [GIB, True], "its own"]


def test_no_leaks_inside_a_gated_test_fails_it_once(lab):
    run = lab.gate("""
        import gputrace
        def test_checked():
            kept = alloc(GIB)
            with gputrace.no_leaks("decode"): alloc(8 * MIB), free(kept)
    """)
    assert run.outcomes() == [("FAILED", "test_checked")]
    assert run.reasons() == [("outlived-scope", "test_checked", 8 * MIB)]
    assert "left by `decode` in test_suite.py::test_checked" in run.out


def test_no_leaks_checks_inside_a_wide_fixture_too(lab):
    run = lab.gate("""
        import gputrace
        @pytest.fixture(scope="session")
        def model():
            with gputrace.no_leaks(): alloc(GIB)
        def test_uses(model): pass
    """)
    assert run.outcomes() == [("ERROR", "test_uses")]
    assert "LeakError" in run.out


def test_no_leaks_says_so_when_nothing_can_check_it(lab):
    lab.script("import gputrace\nwith gputrace.span('a'), gputrace.no_leaks(): alloc(GIB)")
    assert "main.py:3: NotCheckedWarning" in lab.untraced(sys.executable, "main.py").succeeded().err


def test_waiting_for_free_memory_returns_or_names_the_holders(lab):
    run = lab.python("""
        import gputrace
        with gputrace.span("test_engine"):
            engine = Worker(linger=0.3)
            engine.ask("alloc(60 * GIB)")
        gputrace.wait_for_free("19 GiB", timeout=0)
        for size in ("40g", "1 TB"):
            try:
                gputrace.wait_for_free(size, timeout=0.1)
            except (TimeoutError, gputrace.GputraceError) as error:
                say(**{size: str(error)})
        engine.let_go()
        gputrace.wait_for_free(80 * GIB)
        say(pid=engine.pid)
    """)
    first, holder = run.said["40g"].splitlines()
    assert first == "After 0.1 s, GPU 0 has 19.50 GiB free, and 40.00 GiB is wanted"
    assert holder.startswith(f"  pid {run.said.pid} (python")
    assert holder.endswith("holds 60.00 GiB on GPU 0, started by test_engine")
    assert "only 80.00 GiB in all" in run.said["1 TB"]


def test_plain_unittest_has_a_span_for_each_test(lab):
    lab.script(
        """
        import unittest
        class Tensor:
            def __init__(self): self.address = alloc(GIB)
            def __del__(self): free(self.address)
        class First(unittest.TestCase):
            def setUp(self): self.batch = Tensor()
            def test_leak(self): alloc(8 * MIB)
            def test_sound(self): pass
        class Second(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.model = Tensor()
            @classmethod
            def tearDownClass(cls): del cls.model
            def test_sound(self): pass
    """,
        "test_plain.py",
    )
    run = lab.run(sys.executable, "-m", "gputrace.unittest").succeeded()
    assert len(run.report.tests) == 3
    assert run.reasons() == [("outlived-scope", "test_plain.First.test_leak", 8 * MIB)]
    assert "Ran 3 tests" in lab.untraced(sys.executable, "-m", "gputrace.unittest").succeeded().err


ENGINE = "Worker(linger=3).ask('alloc(8 * MIB)')"


def test_a_shell_script_marks_its_tests(lab):
    lab.script("alloc(GIB)", "sound.py"), lab.script(ENGINE, "leaky.py")
    script = lab.write(
        "suite.sh",
        """
        gputrace mark 'first one'
        python3 sound.py
        gputrace mark second
        python3 leaky.py
        gputrace mark --end
        gputrace mark third -- python3 sound.py
        gputrace mark fourth -- sh -c 'python3 leaky.py; exit 5'
        echo $?
    """,
    )
    run = lab.run("sh", script, env=WAIT).succeeded()
    assert run.out == lab.untraced("sh", script).succeeded().out == "5\n"
    peaks = [(test.id, test.peak_bytes / MIB) for test in run.report.tests]
    assert peaks == [("first one", 1024), ("second", 8), ("third", 1024), ("fourth", 8)]
    assert run.reasons() == [("parent-gone", name, 8 * MIB) for name in ("fourth", "second")]


def test_ctest_has_a_span_for_each_process(lab):
    (
        lab.script("alloc(GIB)", "sound.py"),
        lab.script(ENGINE.replace("3)", "3, stderr=-3)"), "leaky.py"),
    )
    lab.write(
        "CTestTestfile.cmake",
        f"add_test(a {sys.executable} sound.py)\nadd_test(b {sys.executable} leaky.py)",
    )
    run = lab.run("ctest", "-j2", env=WAIT).succeeded()
    assert sorted(test.id.split()[1] for test in run.report.tests) == ["leaky.py", "sound.py"]
    leak = only(run.findings("leak"))
    assert (leak.test.split()[1], leak.bytes, leak.fails) == ("leaky.py", 8 * MIB, True)


@pytest.mark.slow
def test_nextest_has_a_span_for_each_test(lab):
    env = {"ENGINE": outside.cudarc_client(), "CARGO_TARGET_DIR": outside.CUDARC_TARGET, **WAIT}
    nextest = [outside.program("cargo-nextest"), "nextest", "run", "--locked"]
    run = lab.run(*nextest, cwd=PROGRAMS / "cudarc-client", env=env).succeeded()
    assert sorted(test.id.split()[1] for test in run.report.tests) == [
        "tests::keeps_its_own",
        "tests::leaves_an_engine",
    ]
    failing = [finding for finding in run.report.findings if finding.fails]
    assert {finding.test for finding in failing} == {
        "cudarc-client::bin/cudarc-client tests::leaves_an_engine"
    }
    # With the rest of its pool's chunk.
    assert sum(finding.bytes for finding in failing) == 32 * MIB
