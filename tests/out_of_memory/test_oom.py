"""Each failed allocation has holders that sum to the card, and one cause."""

import sys

import pytest

from harness import GIB, MIB
from harness.lab import only, short

AWAIT = """
        def wait_for(name):
            while not os.path.exists(name): time.sleep(0.01)
        def signal(name): open(name, "w").close()
"""
TORCH = """
        import torch
        def empty(size): return torch.empty(size, dtype=torch.uint8, device="cuda")
"""


def failure(run):
    """The run's only one, whose figures must add up."""
    found = only(run.findings("oom"))
    sizes, card = [holder.bytes for holder in found.holders], found.oom
    assert sizes == sorted(sizes, reverse=True)
    rest = card.free_bytes + card.overhead_bytes + card.unexplained_bytes
    assert sum(sizes) + rest == card.total_bytes == 80 * GIB
    assert (found.details[0], card.free_is_measured) == (card.cause, True)
    assert found.fails == (found.test is None and run.status != 0)
    return found


def culprit(found):
    """Beside the culprit and the victim there are only contexts."""
    assert 0 <= found.oom.unexplained_bytes + found.oom.overhead_bytes <= 1536 * MIB
    assert {holder.role for holder in found.holders} <= {found.reason, "own"}
    assert found.oom.would_have_fitted
    return only(holder for holder in found.holders if holder.is_culprit)


def sections(run):
    return [
        part.partition("\n_")[0]
        for part in run.out.partition("= gputrace =")[0].split("- gputrace -")[1:]
    ]


def test_an_earlier_tests_leak(lab):
    code = """
        def test_leaks(): alloc(50 * GIB)
        def test_starved(request):
            held = alloc(10 * GIB)
            request.addfinalizer(lambda: free(held))
            alloc(30 * GIB)
    """
    run = lab.plugin(code, "--gputrace")
    found = failure(run)
    assert (found.reason, short(found.test), found.bytes) == ("leak", "test_starved", 30 * GIB)
    assert (found.oom.free_bytes, found.site.function) == (20 * GIB - 512 * MIB, "attempt")
    assert [(short(h.test), h.bytes) for h in found.holders] == [
        ("test_leaks", 50 * GIB),
        ("test_starved", 10 * GIB),
    ]
    assert short(culprit(found).test) == "test_leaks"
    assert only(only(run.findings("leak")).victims).test == found.test
    assert "test_leaks had left 50.00 GiB" in only(sections(run))
    assert "Without that memory, the request would have fitted." in only(sections(run))


def test_many_small_leaks_are_one_cause_in_a_bounded_list(lab):
    code = """
        @pytest.mark.parametrize("n", range(100))
        def test_leaks(n): alloc(512 * MIB)
        def test_starved(): alloc(70 * GIB)
    """
    found = failure(lab.bare_pytest(code))
    assert (found.reason, found.oom.would_have_fitted) == ("leak", True)
    assert (len(found.holders), sum(h.bytes for h in found.holders)) == (49, 50 * GIB)


@pytest.mark.parametrize("scope", ["session", "function"])
def test_a_fixture(lab, scope):
    code = f"""
        @pytest.fixture(scope="{scope}")
        def model():
            weights = alloc(60 * GIB)
            yield weights
            free(weights)
        def test_starved(model): alloc(30 * GIB)
    """
    run = lab.plugin(code, "--gputrace")
    found = failure(run)
    assert (found.reason, culprit(found).fixture) == ("fixture", "model")
    assert run.report.verdict == "clean"


def test_memory_released_too_late(lab):
    code = """
        def test_hurries(): Worker().ask("alloc(60 * GIB)")
        def test_starved():
            try: alloc(30 * GIB)
            finally: Worker.running[0].stop()
    """
    run = lab.plugin(code, "--gputrace-wait=200")
    found = failure(run)
    assert (found.reason, short(culprit(found).test)) == ("late", "test_hurries")
    assert [only(late.victims).test for late in run.findings("late") if late.urgent] == [found.test]


def test_a_parallel_test_on_the_card_that_every_worker_chose(lab):
    lab.cards(80 * GIB, 80 * GIB)
    code = f"""{AWAIT}
        def test_large():
            held = alloc(50 * GIB)
            signal("held"); wait_for("tried"); free(held)
        def test_starved():
            wait_for("held")
            try: alloc(40 * GIB)
            finally: signal("tried")
    """
    run = lab.plugin(code, "--gputrace", "-n2")
    found = failure(run)
    assert (found.reason, short(culprit(found).test)) == ("parallel", "test_large")
    assert (found.overlapping_tests, run.findings("leak")) == (["test_suite.py::test_large"], [])
    assert "test_large held 50.00 GiB" in only(sections(run))
    assert "CUDA_VISIBLE_DEVICES" in found.fix


def test_another_tenant_is_named_with_a_collector_and_not_guessed_without(lab):
    tenant = "from cu import *; alloc(60 * GIB); print(flush=True); sys.stdin.read()"
    with lab.background(sys.executable, "-c", tenant) as process:
        script = lab.script("alloc(30 * GIB)")
        seen, unseen = lab.run(sys.executable, script), lab.preloaded(sys.executable, script)
    found = failure(seen)
    assert (found.reason, found.test, culprit(found).pid) == ("tenant", None, process.pid)
    assert (failure(unseen).reason, failure(unseen).holders) == ("untraced", [])


def test_an_idle_cache(lab):
    code = """
        start(); stream = make("cuStreamCreate", 0)
        call("cuMemFreeAsync", make("cuMemAllocAsync", 60 * GIB, stream), stream)
        Worker().ask("start() and attempt('cuMemAlloc_v2', byref(c_uint64()), 30 * GIB)")
    """
    found = failure(lab.python(code))
    assert (found.reason, culprit(found).bytes) == ("idle-cache", 60 * GIB)
    assert found.pid != culprit(found).pid


@pytest.mark.slow
def test_fragmentation_and_a_retry_that_pytorch_wins(lab):
    lab.use_torch()
    code = f"""{TORCH}
        empty(60 * GIB)
        empty(70 * GIB)
        pin = empty(2 * MIB)
        try: kept = [empty(30 * GIB), empty(4 * MIB)]; del kept[0]; empty(45 * GIB)
        except torch.OutOfMemoryError: say(failed=True)
    """
    found = failure(lab.python(code))
    assert (found.reason, found.oom.call, found.bytes) == ("fragmentation", "PyTorch", 45 * GIB)
    assert culprit(found).bytes == 70 * GIB - 6 * MIB
    assert "expandable_segments" in found.fix


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorchs_first_request_is_one_finding_however_often_it_tries(lab, settings):
    lab.use_torch(settings=settings)
    found = failure(lab.preloaded(sys.executable, lab.script(f"{TORCH}        empty(90 * GIB)")))
    assert (found.reason, found.bytes) == ("too-much", 90 * GIB)
    assert found.oom.count == (2 if "Async" in settings else 1)


@pytest.mark.slow
def test_a_limit_below_the_cards_own(lab):
    lab.use_torch()
    code = f"{TORCH}        torch.cuda.set_per_process_memory_fraction(0.1); empty(9 * GIB)"
    assert failure(lab.preloaded(sys.executable, lab.script(code))).reason == "limit"


def test_simply_too_much_clears_the_leak_that_made_no_difference(lab):
    code = """
        def test_leaks(): alloc(5 * GIB)
        def test_greedy(): alloc(90 * GIB)
    """
    run = lab.plugin(code, "--gputrace")
    found = failure(run)
    assert (found.reason, found.oom.would_have_fitted) == ("too-much", None)
    assert "would not have fitted even without the 5.00 GiB" in only(sections(run))
    assert only(run.findings("leak")).victims == []


def test_filling_the_card_is_not_blamed_on_a_crumb(lab):
    code = """
        def test_leaks(): alloc(200 * MIB)
        def test_fills():
            while True: alloc(128 * MIB)
    """
    assert failure(lab.bare_pytest(code)).reason == "growth"


def test_two_holders_that_only_together_are_too_much(lab):
    code = """
        @pytest.fixture(scope="session")
        def model(): return alloc(30 * GIB)
        def test_leaks(): alloc(35 * GIB)
        def test_starved(model): alloc(60 * GIB)
    """
    run = lab.plugin(code, "--gputrace")
    assert (failure(run).reason, failure(run).oom.would_have_fitted) == ("leak", False)
    assert "Even without that memory, the request would not" in only(sections(run))


def test_jaxs_arena_is_the_holder_and_its_variable_the_fix(lab):
    lab.compile("arena.c", "-shared", "-lcuda", name="xla_cuda_plugin.so")
    code = """
        def test_uses_jax():
            start(); assert ctypes.CDLL("./xla_cuda_plugin.so").reserve(c_uint64(100 * GIB))
        def test_starved(): alloc(30 * GIB)
    """
    run = lab.plugin(code, "--gputrace")
    found = failure(run)
    assert (found.reason, culprit(found).pool, culprit(found).bytes) == ("arena", "XLA", 75 * GIB)
    assert "XLA_PYTHON_CLIENT_PREALLOCATE=false" in only(sections(run))
    assert run.findings("leak") == []


def test_a_request_that_succeeds_on_its_retry_is_no_failure(lab):
    code = """
        cache = alloc(60 * GIB)
        try: alloc(30 * GIB)
        except RuntimeError: free(cache); alloc(30 * GIB)
    """
    run = lab.python(code)
    assert (run.findings("oom"), only(run.process().failed_calls).out_of_memory) == ([], True)


def test_victims_of_one_fixture_read_as_one_problem_under_xdist_too(lab):
    code = """
        @pytest.fixture(scope="session")
        def model(): return alloc(60 * GIB)
        @pytest.mark.parametrize("n", range(3))
        def test_starved(model, n): alloc(30 * GIB)
        def test_fails_by_itself(): assert False
    """
    run = lab.plugin(code, "--gputrace", "-n1")
    assert ["the fixture `model` held" in section for section in sections(run)] == [True] * 3
    summary = run.out.partition("= gputrace =")[2]
    assert summary.count("\nOOM ") == 1
    assert "test_suite.py::test_starved[1] and 1 more also ran out of memory" in summary


def test_endless_failures_are_counted_and_not_kept(lab):
    code = """
        start()
        def refused(): attempt("cuMemAlloc_v2", byref(c_uint64()), 90 * GIB)
        for _ in range(500): refused()
        for line in range(2050): exec(compile("\\n" * line + "refused()", "many.py", "exec"))
    """
    found = lab.python(code).findings("oom")
    assert (len(found), max(f.oom.count for f in found if f.oom)) == (2001, 500)
    assert only(f.message for f in found if not f.oom).startswith("51 more allocations failed")
