"""Tests and their phases, seen with no plugin."""

import sys

import pytest

from harness import GIB, MIB
from harness.lab import NO_PLUGIN, PYTEST, only


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_only_the_leaking_tests_are_blamed(lab, workers):
    run = lab.bare_pytest(
        """
        @pytest.fixture
        def buffer():
            address = alloc(16 * MIB)
            yield
            free(address)
        @pytest.fixture(scope="module")
        def model():
            address = alloc(2 * GIB)
            yield
            free(address)
        @pytest.fixture
        def forgetful():
            alloc(3 * MIB)
        def test_sound(buffer, model): free(alloc(GIB))
        def test_leak(model): alloc(5 * MIB)
        def test_engine(): Worker().ask("alloc(7 * MIB)")
        def test_kills_its_engine():
            engine = Worker()
            engine.ask("alloc(GIB)")
            os.kill(engine.pid, 9)
        def test_fixture(forgetful): pass
        """,
        *workers,
    ).succeeded()
    leaks = [("test_engine", 7 * MIB), ("test_fixture", 3 * MIB), ("test_leak", 5 * MIB)]
    assert run.reasons() == [("outlived-scope", *leak) for leak in leaks]
    assert [finding.bytes for finding in run.report.findings[:3]] == [7 * MIB, 5 * MIB, 3 * MIB]
    assert len(run.report.tests) == 5


def test_a_tests_figures_are_its_own_peak_and_the_cards_before_and_after(lab):
    run = lab.bare_pytest("""
        def test_first(): alloc(4 * MIB)
        def test_second():
            free(alloc(32 * MIB))
            alloc(2 * MIB)
    """)
    test = run.test("test_second")
    assert (test.peak_bytes, test.leaked_bytes) == (32 * MIB, 2 * MIB)
    card = only(test.devices)
    assert (card.before_bytes, card.peak_bytes, card.after_bytes) == (4 * MIB, 36 * MIB, 6 * MIB)


def test_a_long_lived_workers_allocation_belongs_to_the_test_running_then(lab):
    run = lab.bare_pytest("""
        def test_starts_pool():
            Worker().ask("start()")
        def test_loads_model():
            Worker.running[0].ask("alloc(64 * MIB)")
        def test_borrows():
            Worker.running[0].ask("free(alloc(GIB))")
    """)
    assert run.reasons() == [("outlived-scope", "test_loads_model", 64 * MIB)]
    assert "started by test_suite.py::test_starts_pool" in run.findings("leak")[0].details[0]


def test_a_fixture_value_that_pytest_keeps_past_teardown_is_no_leak(lab):
    run = lab.bare_pytest("""
        class Tensor:
            def __init__(self): self.address = alloc(8 * MIB)
            def __del__(self): free(self.address)
        @pytest.fixture
        def box(): return []
        def test_one(box): box.append(Tensor())
        def test_last(box): box.append(Tensor())
    """)
    assert (run.reasons(), run.report.verdict) == ([], "clean")


@pytest.mark.parametrize("workers", [[], ["-n", "1"]], ids=["serial", "xdist"])
def test_what_only_the_runners_exit_releases_is_still_a_leak(lab, workers):
    run = lab.bare_pytest(
        """
        import atexit, multiprocessing
        def serve(ready):
            alloc(6 * MIB), ready.set(), time.sleep(100)
        def test_daemon():
            ready = (context := multiprocessing.get_context("fork")).Event()
            context.Process(target=serve, args=[ready], daemon=True).start()
            ready.wait()
        def test_exit_handler(): atexit.register(free, alloc(2 * MIB))
        """,
        *workers,
    )
    leaks = [("test_daemon", 6 * MIB), ("test_exit_handler", 2 * MIB)]
    assert run.reasons() == [("outlived-scope", *leak) for leak in leaks]


def test_a_process_that_lets_go_within_the_wait_is_late(lab):
    code = """
        def test_slow_exit():
            engine = Worker(linger=0.3)
            engine.ask("alloc(GIB)")
            engine.let_go()
        def test_meanwhile(): pass
        def test_after(): Worker.running[0].process.wait()
    """
    run = lab.bare_pytest(code)
    assert (run.reasons(), run.report.verdict) == ([("late", "test_slow_exit", GIB)], "clean")
    assert lab.bare_pytest(code, env={"GPUTRACE_WAIT": 0}).report.verdict == "findings"


def test_noise_in_the_variable_makes_no_boundary(lab):
    run = lab.bare_pytest("""
        from unittest import mock
        @pytest.fixture
        def breaks():
            yield
            raise RuntimeError
        def test_patches():
            address = alloc(8 * MIB)
            with mock.patch.dict(os.environ, clear=True):
                os.environ["PYTEST_CURRENT_TEST"] = "other (setup)"
            free(address)
        def test_teardown_raises(breaks): alloc(2 * MIB)
        @pytest.fixture
        def sends_environment():
            worker = Worker(env={k: v for k, v in os.environ.items() if "PYTEST" not in k})
            worker.ask(f"os.environ.update({dict(os.environ)})")
            return worker
        def test_child_sets_it(sends_environment): sends_environment.ask("alloc(4 * MIB)")
        def test_last_teardown_raises(breaks): pass
    """)
    assert len(run.report.tests) == 4
    leaks = [("test_child_sets_it", 4 * MIB), ("test_teardown_raises", 2 * MIB)]
    assert run.reasons() == [("outlived-scope", *leak) for leak in leaks]


def test_a_rank_with_no_runner_above_it_takes_the_only_runners_test(lab):
    suite = """
        def test_idle(): pass
        def test_asks():
            with open("request", "w"): pass
            while not os.path.exists("done"): time.sleep(0.01)
        def test_waits():
            while not os.path.exists("done"): time.sleep(0.01)
    """
    lab.script(suite, "test_suite.py")
    lab.script("""
        runner = subprocess.Popen(sys.argv[1:])
        while not os.path.exists("request"): time.sleep(0.01)
        time.sleep(1), alloc(2 * GIB), open("done", "w").close(), runner.wait()
    """)
    command = [sys.executable, "main.py", *PYTEST, *NO_PLUGIN]
    assert lab.preloaded(*command).reasons() == [("overgrown", "test_asks", 2 * GIB)]

    for name in ["request", "done"]:
        (lab.path / name).unlink()
    shared = lab.preloaded(*command, "-n", "2", "-k", "not idle")
    assert (shared.reasons(), shared.report.verdict) == ([("shared", "", 2 * GIB)], "clean")
    names = sorted(test.rpartition(":")[2] for test in shared.findings("leak")[0].overlapping_tests)
    assert names == ["test_asks", "test_waits"]


def test_forked_tests_lose_their_own_memory_but_not_their_engines(lab):
    lab.use_pytest(8)
    run = lab.bare_pytest(
        """
        def test_own(): alloc(GIB)
        def test_engine(): Worker(linger=2).ask("alloc(8 * MIB)")
        """,
        "--forked",
    ).succeeded()
    assert run.reasons() == [("outlived-scope", "test_engine", 8 * MIB)]


def test_a_runner_killed_after_its_thousandth_allocation_leaves_a_thousand(lab):
    run = lab.bare_pytest("""
        def test_dies():
            for _ in range(1000):
                alloc(4096)
            os.kill(os.getpid(), 9)
    """)
    assert run.status == -9
    assert only(run.process().sites).held_allocations == 1000
    assert run.process().held_bytes == 4096 * 1000
    assert lab.gputrace("check", run.directory).status == 3
    assert only(run.findings("blind")).test == "test_suite.py::test_dies"


def test_cards_are_told_apart_by_uuid_whatever_a_process_calls_them(lab):
    lab.cards(*[8 * GIB] * 3)
    run = lab.bare_pytest("""
        def test_ranks():
            for visible, size in [("2", 6), ("1,2", 4)]:
                Worker(visible=visible).ask(f"alloc({size} * MIB)")
    """)
    lab.remove_driver()
    index = {device.uuid: device.index for device in run.report.devices}
    assert [(index[leak.device], leak.bytes / MIB) for leak in run.findings("leak")] == [
        (2, 6),
        (1, 4),
    ]


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_an_importer_that_keeps_a_dead_engines_memory_is_its_holder(lab, ending):
    run = lab.bare_pytest(f"""
        def test_cache():
            engine, cache = Worker(), Worker()
            cache.ask("start()")
            cache.ask(f"ipc_open({{engine.ask('ipc_export(alloc(GIB))')}})")
            engine.tell({ending!r})
            engine.process.wait()
            say(engine=engine.pid, cache=cache.pid)
    """)
    leak = only(run.findings("leak"))
    assert (leak.bytes, leak.pid) == (GIB, run.said.engine)
    assert [(holder.pid, holder.bytes) for holder in leak.holders] == [(run.said.cache, GIB)]


def test_a_server_that_was_forked_before_the_tests_is_no_tests_whenever_it_loads(lab):
    lab.script("alloc(64 * MIB); open('ready', 'w').close(); time.sleep(2)", "server.py")
    suite = """
        def test_waits():
            open("begun", "w").close()
            while not os.path.exists("ready"): time.sleep(0.01)
    """
    lab.script(suite, "test_suite.py")
    server = "(until [ -e begun ]; do sleep 0.01; done; exec python3 server.py) &"
    run = lab.preloaded("sh", "-c", f"{server} pytest -p no:gputrace").succeeded()
    assert run.reasons() == [("warm-up", "test_waits", 64 * MIB)]
