"""Fixtures as scopes under the gate, and what tests add to them."""

import pytest

from harness import GIB, MIB, TENSOR
from harness.lab import only


@pytest.mark.parametrize("scope", ["class", "module"])
def test_a_wide_fixture_is_judged_by_name_when_it_ends(lab, scope):
    run = lab.gate(f"""
        @pytest.fixture(scope="{scope}")
        def model():
            yield alloc(16 * MIB)
        @pytest.fixture(scope="{scope}")
        def server():
            worker = Worker()
            worker.ask("alloc(32 * MIB)")
            yield worker
        class TestUsers:
            def test_first(self, model, server): server.ask("alloc(2 * MIB)")
            def test_last(self, model): pass
    """)
    assert run.outcomes() == [("FAILED", "test_last")]
    assert f"16.00 MiB on GPU 0, left by the {scope} fixture `model`" in run.out
    failing = [(f.test, f.fixture, f.bytes / MIB) for f in run.report.findings if f.fails]
    assert failing == [(None, "server", 34), (None, "model", 16)]


def test_a_tests_own_fixture_is_named_and_fails_that_test(lab):
    run = lab.gate("""
        @pytest.fixture
        def buffer(): return alloc(4 * MIB)
        def test_uses(buffer): pass
    """)
    leak = only(run.findings("leak"))
    assert (run.outcomes(), leak.fixture) == ([("FAILED", "test_uses")], "buffer")


def test_a_leak_beside_a_wide_fixture_is_the_tests_own(lab):
    run = lab.gate(f"""{TENSOR}
        kept = []
        @pytest.fixture(scope="module")
        def cache():
            yield (tensors := [])
            tensors.clear()
        def test_warms_up(cache): cache.append(Tensor(64 * MIB))
        def test_leaks(cache): kept.append(Tensor(32 * MIB))
        def test_too_much(cache): cache.append(Tensor(2 * GIB))
        def test_swaps(cache): cache[-1] = Tensor(2 * GIB + MIB)
    """)
    assert run.outcomes() == [("FAILED", "test_leaks"), ("FAILED", "test_too_much")]
    assert "kept by <fixture cache>[1].address" in run.out


def test_a_shared_server_fails_a_test_by_net_growth_or_a_growing_site(lab):
    code = """
        @pytest.fixture(scope="session")
        def server():
            yield (worker := Worker())
            worker.stop()
        @pytest.mark.parametrize("round", range(3))
        def test_grows(server, round): server.ask("alloc(8 * MIB)")
        def test_large(server): server.ask("start(), make('cuMemAllocManaged', 2 * GIB, 1)")
        def test_last(server): pass
    """
    run = lab.gate(code)
    assert run.outcomes() == [("FAILED", "test_grows[2]"), ("FAILED", "test_large")]
    assert "to the fixture `server`; a test may add 1.00 GiB" in run.out
    lab.gate(code, "-k", "large or last", env={"GPUTRACE_WARM_UP": "3g"}).succeeded()
    shared = lab.gate(code, env={"GPUTRACE_SHARED": "nginx, *cu.py*"}).succeeded()
    assert {reason for reason, _, _ in shared.reasons()} <= {"shared"}


def test_unittest_cases_own_their_instances_and_their_classes(lab):
    run = lab.gate(f"""{TENSOR}
        import unittest
        class TestModel(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.weights = [Tensor(2 * GIB)]
            @classmethod
            def tearDownClass(cls): del cls.weights
            def setUp(self): self.batch = Tensor(8 * MIB)
            def test_a_warms_up(self): self.weights.append(Tensor(4 * MIB))
            def test_b_leaks(self): alloc(16 * MIB)
            def test_c_sound(self): pass
    """)
    assert run.outcomes() == [("FAILED", "test_b_leaks")]
    assert sum(finding.bytes for finding in run.report.findings if finding.fails) == 16 * MIB


def test_a_process_that_a_wide_fixture_starts_on_first_use_is_the_fixtures(lab):
    run = lab.gate("""
        import concurrent.futures, multiprocessing
        front = Worker()
        @pytest.fixture(scope="module")
        def pool():
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as executor: yield executor
        def test_pool(pool): pool.submit(alloc, 64 * MIB).result()
        def test_front_end_starts_its_engine(): front.ask("Worker().ask('alloc(32 * MIB)')")
        def test_last(pool): pass
    """)
    warm_ups = [("test_front_end_starts_its_engine", 32 * MIB), ("test_pool", 64 * MIB)]
    assert run.succeeded().reasons() == [("warm-up", *warm_up) for warm_up in warm_ups]


def test_an_environment_copied_in_a_fixture_does_not_make_an_engine_the_fixtures(lab):
    run = lab.gate("""
        @pytest.fixture(scope="session")
        def variables(): return dict(os.environ)
        def test_first(variables): time.sleep(0.05)
        def test_leak(variables): Worker(env=variables).ask("alloc(64 * MIB)")
        def test_last(): pass
    """)
    assert run.outcomes() == [("FAILED", "test_leak")]


def test_a_session_fixture_that_makes_way_for_its_next_parameter_is_judged_then(lab):
    run = lab.gate("""
        @pytest.fixture(scope="session", params=[1, 2])
        def engine(request): Worker().ask(f"alloc({request.param} * GIB)")
        def test_uses(engine): pass
    """)
    assert run.reasons() == [("outlived-scope", "engine", GIB), ("until-exit", "engine", 2 * GIB)]


def test_growth_that_only_its_fixtures_end_releases_is_not_late(lab):
    code = """
        @pytest.fixture(scope="module")
        def server():
            yield (worker := Worker())
            worker.stop()
        def test_grows(server): server.ask("alloc(40 * GIB)")
        def test_last(server): pass
    """
    assert lab.plugin(code, "--gputrace").reasons() == [("overgrown", "test_grows", 40 * GIB)]


LARGE_FIXTURE = """
    @pytest.fixture(scope="module")
    def engine():
        made = {"vocabulary": [{"id": [row]} for row in range(300_000)], "deep": [[[[[]]]]]}
        yield made
        for address in made["deep"][0][0][0][0]: free(address)
    def test_warms_up(engine): engine["deep"][0][0][0][0].append(alloc(4 * MIB))
"""


def test_the_warm_up_of_a_fixture_with_many_objects_is_no_leak(lab):
    run = lab.gate(LARGE_FIXTURE + "    def test_last(engine): pass").succeeded()
    assert run.reasons() == [("warm-up", "test_warms_up", 4 * MIB)]


@pytest.mark.parametrize("flag", ["--gputrace-fail", "--gputrace"])
def test_a_search_that_is_cut_short_blames_nobody_and_the_run_is_incomplete(lab, flag):
    rest = """
    import gputrace._heap
    gputrace._heap.MAX_REFERENCES = 1000
    def test_starts_a_process(engine): Worker().ask("alloc(8 * MIB)")
    def test_last(engine): pass
    """
    run = lab.plugin(LARGE_FIXTURE + rest, flag, "--gputrace-wait=0").succeeded()
    assert run.report.verdict == "incomplete"
    unsearched = sorted(finding.message.split()[0] for finding in run.findings("blind"))
    assert unsearched == ["test_suite.py::test_starts_a_process", "test_suite.py::test_warms_up"]


def test_a_number_in_a_large_fixture_is_a_pid_only_if_its_name_says_so(lab):
    run = lab.gate("""
        elsewhere = []
        @pytest.fixture(scope="module")
        def shared():
            yield (made := {"table": list(range(5000)), "servers": []})
            for server in made["servers"]: server.stop()
        def test_kept(shared):
            shared["servers"].append(server := Worker())
            server.ask("alloc(8 * MIB)")
        def test_abandoned(shared):
            (engine := Worker()).ask("alloc(8 * MIB)")
            shared["table"].append(engine.pid), elsewhere.append(Worker.running.pop())
        def test_last(shared): pass
    """)
    assert run.outcomes() == [("FAILED", "test_abandoned")]
