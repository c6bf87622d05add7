"""Real PyTorch from PyPI, judged by its tensors."""

import sys

import pytest

from harness import GIB, MIB
from harness.lab import only

pytestmark = pytest.mark.slow

HEAD = """
        import torch
        def empty(size): return torch.empty(size, dtype=torch.uint8, device="cuda")
        kept = {}
"""
ALLOCATORS = {
    "native": "",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}
SETUPS = pytest.mark.parametrize(
    ("release", "allocator"),
    [
        *(pytest.param("2.16", name, id=name, marks=pytest.mark.driver) for name in ALLOCATORS),
        *(("2.4", name) for name in ALLOCATORS),
    ],
)
GROW_THEN_KEEP = f"""{HEAD}
        def test_grows_the_cache(): empty(2 * GIB)
        def test_keeps():
            kept["logits"] = torch.empty(128, MIB, device="cuda")
        def test_borrows(): empty(GIB)
"""


def failing(run):
    return [finding for finding in run.report.findings if finding.fails]


@SETUPS
def test_only_the_test_that_keeps_a_tensor_is_blamed(lab, release, allocator):
    lab.use_torch(release, ALLOCATORS[allocator])
    run = lab.gate(GROW_THEN_KEEP, "--gputrace-table")
    assert run.outcomes() == [("FAILED", "test_keeps")]
    leak = only(failing(run))
    assert (leak.bytes, leak.site.source) == (
        512 * MIB,
        'kept["logits"] = torch.empty(128, MIB, device="cuda")',
    )
    assert leak.held_by == ["kept by test_suite.kept['logits'], a float32[128, 1048576] tensor"]
    assert leak.held_by[0] in run.out.partition("= gputrace =")[0]
    assert [test.peak_bytes for test in run.report.tests] == [2 * GIB, 512 * MIB, GIB]
    assert sum(f.bytes for f in run.findings("cached") if "grows" in f.test) >= 2 * GIB

    card = only(run.test("test_borrows").devices)
    moments = [card.pytorch_before, card.pytorch_peak, card.pytorch_after]
    assert [moment.allocated_bytes / MIB for moment in moments] == [512, 1536, 512]
    assert card.pytorch_after.free_in_cache_bytes == card.pytorch_after.reserved_bytes - 512 * MIB
    assert "tensors    reserved  cache free" in run.out
    if allocator == "native":
        keeps = only(run.test("test_keeps").devices)
        assert keeps.before_bytes == keeps.after_bytes == 2 * GIB
        assert "pins a 2.00 GiB segment of PyTorch's cache, of which 1.50 GiB is unused" in run.out
        fragment = only(run.process().fragments)
        assert (fragment.unused_bytes, only(fragment.tensors).site) == (1536 * MIB, leak.site)


def test_the_same_with_no_plugin_and_in_a_spawned_child(lab):
    lab.use_torch()
    leak = only(failing(lab.bare_pytest(GROW_THEN_KEEP).succeeded()))
    assert (leak.test, leak.bytes) == ("test_suite.py::test_keeps", 512 * MIB)

    run = lab.bare_pytest(f"""{HEAD}
        import multiprocessing
        pools = []
        def grow(): empty(2 * GIB)
        def keep(): kept["logits"] = empty(512 * MIB)
        def test_starts(): pools.append(multiprocessing.get_context("spawn").Pool(1))
        def test_grows_the_cache(): pools[0].apply(grow)
        def test_keeps(): pools[0].apply(keep)
    """).succeeded()
    leak = only(failing(run))
    assert (leak.test, leak.bytes, leak.site.function) == (
        "test_suite.py::test_keeps",
        512 * MIB,
        "empty",
    )
    assert leak.pid != run.test("test_keeps").pid


@SETUPS
def test_figures_equal_pytorchs_own_over_a_random_workload(lab, release, allocator):
    lab.use_torch(release, ALLOCATORS[allocator])
    run = lab.python(f"""{HEAD}
        import random, gputrace
        chance, live, side, stats = random.Random(7), [], torch.cuda.Stream(), []
        for number in range(8):
            torch.cuda.reset_peak_memory_stats()
            with gputrace.span(str(number)):
                for _ in range(300):
                    if live and chance.random() < 0.48:
                        live.pop(chance.randrange(len(live))).record_stream(side)
                    else:
                        live.append(empty(int(2 ** chance.uniform(0, 27))))
                    if chance.random() < 0.01:
                        torch.cuda.synchronize(), torch.cuda.empty_cache()
                torch.cuda.synchronize()
            now = torch.cuda.memory_stats()
            kinds = [(k, when) for when in ("current", "peak") for k in ("allocated", "reserved")]
            stats.append([now[f"{{kind}}_bytes.all.{{when}}"] for kind, when in kinds])
        say(stats=stats)
        os._exit(0)
    """)
    cards = [only(test.devices) for test in run.report.tests]
    ours = [
        [
            at[field]
            for at in (card.pytorch_after, card.pytorch_peak)
            for field in ("allocated_bytes", "reserved_bytes")
        ]
        for card in cards
    ]
    assert ours == run.said.stats
    assert len({tuple(figures) for figures in ours}) == 8
    assert (
        sum(site.held_bytes for site in run.process().tensor_sites or run.process().sites)
        == ours[-1][0]
    )


@pytest.mark.driver
def test_a_model_that_a_fixture_forgets_is_one_leak_with_its_holder(lab):
    lab.use_torch()
    run = lab.gate(
        """
        import gc, torch, transformers
        MODELS = {}
        @pytest.fixture(scope="module")
        def model():
            sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
            config = transformers.LlamaConfig(num_hidden_layers=24, **sizes)
            with torch.device("meta"): built = transformers.LlamaForCausalLM(config)
            MODELS["tiny"] = built.to_empty(device="cuda")
            gc.freeze()
            say(allocated=torch.cuda.memory_allocated())
            return built
        def test_uses(model): assert model.lm_head.weight.is_cuda
    """,
        "-s",
    )
    leak = only(failing(run))
    assert (leak.fixture, leak.bytes, leak.allocations > 200) == ("model", run.said.allocated, True)
    holder = (
        f"kept by test_suite.MODELS['tiny'], a LlamaForCausalLM with {leak.allocations} tensors"
    )
    assert leak.held_by == [f"{holder}, the largest float32[32000, 256]"]


@pytest.mark.driver
def test_pytorchs_profiler_and_snapshot_still_see_every_tensor(lab):
    lab.use_torch()
    run = lab.python(f"""{HEAD}
        torch.cuda.memory._record_memory_history()
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
            tensor = empty(8 * MIB)
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        say(profiled=max(event.device_memory_usage for event in profile.events()))
        say(recorded=[event["size"] for event in trace if event["action"] == "alloc"])
        os._exit(0)
    """)
    assert run.said == {"profiled": 8 * MIB, "recorded": [8 * MIB]}
    assert only(run.process().tensor_sites).held_bytes == 8 * MIB
    assert not any("lacks the build" in note for note in run.report.notes)


@pytest.mark.driver
def test_graph_pools_and_a_pluggable_allocator_that_sleeps_count_once(lab):
    lab.use_torch()
    allocator = lab.compile("sleepy_allocator.c", "-shared", "-l:libcuda.so.1")
    run = lab.python(f"""{HEAD}
        import gputrace
        plugged = torch.cuda.memory.CUDAPluggableAllocator("{allocator}", "take", "give_back")
        pool, library = torch.cuda.MemPool(plugged.allocator()), ctypes.CDLL("{allocator}")
        with gputrace.span("load"), torch.cuda.use_mem_pool(pool): weights = empty(GIB)
        with gputrace.span("sleep"): library.doze()
        with gputrace.span("wake"): library.wake()
        with gputrace.span("capture"), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = empty(64 * MIB).zero_()
        os._exit(0)
    """)
    physical = [only(test.devices).after_bytes // (16 * MIB) * 16 for test in run.report.tests]
    assert physical == [1024, 0, 1024, 1088]
    assert [(leak.test, leak.bytes // MIB) for leak in failing(run) if leak.bytes >= MIB] == [
        ("load", 1024),
        ("capture", 64),
    ]


def test_an_abandoned_engine_is_judged_whole_and_an_idle_cache_that_starves_is_named(lab):
    lab.use_torch()
    lab.cards(8 * GIB)
    run = lab.bare_pytest(f"""{HEAD}
        def test_abandons():
            engine = Worker()
            engine.ask("exec('import torch; torch.empty(6 * GIB, dtype=bool, device=0)')")
            engine.ask("exec('kept = torch.empty(GIB, dtype=bool, device=0)')")
        def test_fits_after_a_retry():
            empty(600 * MIB)
            empty(800 * MIB)
        def test_starved(): empty(4 * GIB)
    """)
    assert [(leak.test[15:], leak.bytes / GIB) for leak in failing(run)] == [("test_abandons", 6)]
    starving = only(finding for finding in run.findings("cached") if finding.reason == "starving")
    assert (starving.test[15:], only(starving.holders).bytes, starving.pid) == (
        "test_starved",
        5 * GIB,
        failing(run)[0].pid,
    )
    refusals = run.process(run.test("test_starved").pid).failed_calls
    assert [(call.call, call.bytes) for call in refusals if not call.retried] == [
        ("PyTorch", 4 * GIB)
    ]


HOOK = "ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"


@pytest.mark.parametrize(
    ("trouble", "env", "verdict", "words"),
    [
        (
            f"{HOOK}(8, 512, 0, 0, 1)",
            {},
            "incomplete",
            "added up to 512 bytes where PyTorch counted 0",
        ),
        (
            "any(empty(1) is None for _ in range(40_000))",
            {"GPUTRACE_TENSOR_MIB": 1},
            "incomplete",
            "used up their share",
        ),
        ("pass", {"GPUTRACE_TENSOR_MIB": 0}, "clean", "PyTorch did not report its tensors"),
    ],
    ids=["disagrees", "too-many", "absent"],
)
def test_without_a_sound_hook_it_says_so_and_blames_nobody(lab, trouble, env, verdict, words):
    lab.use_torch()
    code = f"""{HEAD}
        def test_trouble():
            empty(1)
            {trouble}
        def test_keeps(): kept["logits"] = empty(GIB)
    """
    run = lab.bare_pytest(code, env=env).succeeded()
    assert (run.report.verdict, run.findings("leak")) == (verdict, [])
    assert ("opaque-pool", "test_keeps", GIB) in run.reasons()
    assert words in lab.gputrace("check", run.directory).out


def test_simulate_runs_pytorch_and_a_forked_loader_frees_nothing_of_its_parents(lab):
    lab.use_torch()
    del lab.env["LD_PRELOAD"]
    lab.remove_driver()
    lab.script(f"""{HEAD}
        kept["batch"] = empty(8 * MIB)
        if os.fork() == 0: kept.clear(), os._exit(0)
        os.wait(), os._exit(0)
    """)
    run = lab.run(sys.executable, "main.py", flags=["--simulate", "24GB"]).succeeded()
    assert (run.report.verdict, only(run.report.processes).tensor_sites[0].held_bytes) == (
        "clean",
        8 * MIB,
    )
    assert (
        "8.00 MiB on GPU 0 in 1 tensor: main.py:3 in empty"
        in lab.gputrace("report", run.directory).out
    )


def test_holders_are_found_through_graphs_views_and_attributes_of_tensors(lab):
    lab.use_torch()
    run = lab.gate(f"""{HEAD}
        import contextvars
        numbers, current = [], contextvars.ContextVar("current")
        def weights(): return torch.empty(4 * MIB, device="cuda", requires_grad=True)
        def test_view(): kept["view"] = empty(GIB)[:1]
        def test_number():
            kept["deep"] = [[tensor := empty(GIB)]]
            numbers.append(tensor.data_ptr())
        def test_context(): current.set(empty(GIB))
        def test_graph():
            saved = weights().exp()
            kept["loss"] = saved.sum()
        def test_attribute():
            kept["w"], kept["w"].main_grad = [empty(size * MIB) for size in (8, 16)]
        def test_in_place():
            weight = empty(16 * MIB).view(torch.float32)
            weight.copy_(weights() * weight[:])
    """)
    paths = {}
    for leak in reversed(failing(run)):
        paths.setdefault(leak.test.partition("::test_")[2], []).extend(leak.held_by)
    assert {name: found[-1].removeprefix("kept by ") for name, found in paths.items()} == {
        "view": "test_suite.kept['view'], a uint8[1] view of a larger tensor",
        "number": "test_suite.kept['deep'][0][0], a uint8[1073741824] tensor",
        "context": "<context current>, a uint8[1073741824] tensor",
        "graph": "test_suite.kept['loss'].<graph>, a float32[4194304] tensor",
        "attribute": "test_suite.kept['w'], a Tensor with 2 tensors, the largest uint8[16777216]",
        "in_place": "no variable was found to refer to it; native code may hold it, or a cycle"
        " within PyTorch, as after an in-place write to a tensor that autograd has saved",
    }


@pytest.mark.parametrize("flag", ["--gputrace-fail", "--gputrace"])
def test_graphs_and_sparse_parts_of_a_fixture_or_a_failure_are_no_leak(lab, flag):
    lab.use_torch()
    code = f"""{HEAD}
        import unittest
        class Engine: cache = {{}}
        def loss(): return torch.empty(4 * MIB, device="cuda", requires_grad=True).exp().sum()
        @pytest.fixture(scope="module")
        def engine():
            yield (engine := Engine())
            Engine.cache.clear(), vars(engine).clear()
        def test_graph(engine): engine.loss = loss()
        def test_class(engine): engine.cache["a"] = empty(8 * MIB)
        def test_sparse(engine):
            indices = torch.empty(1, MIB, dtype=torch.long, device="cuda")
            engine.coo = torch.sparse_coo_tensor(indices, empty(MIB), [9], check_invariants=False)
        def test_fails():
            value = loss()
            raise KeyError
        class TestCase(unittest.TestCase):
            def setUp(self): self.batch = empty(8 * MIB)
            def test_fails_too(self): self.fail()
        @pytest.mark.xfail
        def test_fails_and_leaks():
            kept["x"] = tensor = empty(32 * MIB)
            raise KeyError
    """
    leak = only(failing(lab.plugin(code, flag)))
    assert (leak.test, leak.bytes) == ("test_suite.py::test_fails_and_leaks", 32 * MIB)


@pytest.mark.parametrize(
    ("release", "allocator"), [("2.16", "native"), ("2.16", "async"), ("2.4", "native")]
)
def test_a_cublas_workspace_is_one_time_and_a_product_from_the_same_line_is_not(
    lab, release, allocator
):
    lab.use_torch(release, ALLOCATORS[allocator])
    run = lab.gate(
        f"""{HEAD}
        def multiply():
            with torch.cuda.stream(torch.cuda.Stream()):
                square = torch.empty(1024, 1024, device="cuda")
                return square @ square
        @pytest.mark.parametrize("round", range(4))
        def test_sound(round): multiply()
        def test_keeps(): kept["product"] = multiply()
    """,
        env={"TORCH_CUBLAS_WORKSPACE_CACHE": 1},
    )
    assert run.outcomes() == [("FAILED", "test_keeps")]
    assert only(failing(run)).bytes == 4 * MIB
    workspaces = [found for found in run.findings("one-time") if found.reason == "workspace"]
    assert len(workspaces) == 5
    assert all(found.bytes > MIB and "cuBLAS" in found.message for found in workspaces)
