"""Real frameworks, each checked against its own count of what it took from the driver."""

import sys

import pytest

from harness import GIB, MIB, training
from harness.lab import only

pytestmark = pytest.mark.driver

TRAINING = """
    import torch
    torch.manual_seed(0)
    model, batch = torch.nn.Linear(4096, 4096).cuda(), torch.randn(1024, 4096, device="cuda")
    model(batch).square().mean().backward()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        output = model(batch)
    graph.replay()
    torch.empty(1 << 28, device="cuda")
    torch.cuda.empty_cache()
    say(total=output.sum().item(), reserved=torch.cuda.memory_reserved())
    say(allocated=torch.cuda.memory_allocated())
    os._exit(0)
"""


def taken_by(run, library):
    sites = run.process().sites
    mine = [site for site in sites if any(library in (f.module or "") for f in site.stack)]
    return sum(site.held_bytes for site in mine)


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"], ids=["native", "expandable"])
def test_pytorch_gives_the_same_result_and_its_reserve_is_exact(lab, settings):
    lab.env["PYTORCH_CUDA_ALLOC_CONF"] = settings
    run = lab.python(TRAINING)
    assert run.said == lab.untraced(sys.executable, "main.py").said
    assert taken_by(run, "libc10_cuda") == run.said.reserved
    assert any((site.site.file or "").endswith("main.py") for site in run.process().sites)
    assert run.report.verdict == "clean"
    torch = only(run.process().devices).pytorch
    assert (torch.allocated_bytes, torch.reserved_bytes) == (run.said.allocated, run.said.reserved)


def test_pytorchs_async_allocator_is_exact(lab):
    lab.env["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    code = """
        import torch
        kept = [torch.ones(size << 20, device="cuda") for size in (3, 50, 200)]
        del kept[1]
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kept[0].add_(kept[0] * 2)
        graph.replay()
        assert kept[0][0] == 3
        torch.cuda.synchronize()
        say(allocated=torch.cuda.memory_allocated(), reserved=torch.cuda.memory_reserved())
        os._exit(0)
    """
    run = lab.python(code)
    device = only(run.process().devices)
    assert device.held_bytes == run.said.allocated
    assert device.held_bytes + device.cached_bytes == run.said.reserved


def test_cupys_pool_is_exact(lab):
    run = lab.python("""
        import cupy
        kept = cupy.ones(1 << 24)
        assert float(kept.sum()) == 1 << 24
        say(total=cupy.get_default_memory_pool().total_bytes())
        os._exit(0)
    """)
    assert taken_by(run, "cupy/cuda/memory") == run.said.total


def test_jaxs_arena_is_exact(lab):
    lab.env["XLA_PYTHON_CLIENT_MEM_FRACTION"] = ".05"
    run = lab.python("""
        import jax
        ones = jax.numpy.ones((2048, 2048))
        assert float((ones @ ones)[0, 0]) == 2048
        say(pool=jax.devices()[0].memory_stats()["pool_bytes"])
        os._exit(0)
    """)
    # XLA's few small buffers of its own come from the same line.
    assert 0 <= run.process().sites[0].held_bytes - run.said.pool < MIB


def test_the_gate_fails_only_the_test_that_leaves_a_pytorch_engine(lab):
    run = lab.gate("""
        import torch
        def test_sound():
            weights = torch.randn(2048, 2048, device="cuda")
            assert (weights @ weights).isfinite().all()
        def test_leaves_engine():
            Worker().ask("__import__('torch').empty(GIB, dtype=bool, device='cuda').numel()")
        def test_after():
            assert torch.ones(1 << 26, device="cuda").sum() > 0
    """)
    assert run.outcomes() == [("FAILED", "test_leaves_engine")], run
    assert sum(finding.bytes for finding in run.report.findings if finding.fails) == GIB
    assert not run.findings("blind")
    workspaces = [found for found in run.findings("one-time") if found.reason == "workspace"]
    assert {found.are_tensors for found in workspaces} == {True, False}


def test_a_training_step_is_sound_and_a_kept_loss_is_not(lab):
    run = lab.gate("""
        import torch
        history = []
        def step():
            layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.Flatten(), torch.nn.LazyLinear(64)]
            model = torch.nn.Sequential(*layers).cuda()
            return model, model(torch.randn(64, 3, 64, 64, device="cuda")).square().mean()
        @pytest.mark.parametrize("round", range(4))
        def test_trains(round):
            with torch.cuda.stream(torch.cuda.Stream()):
                model, loss = step()
                loss.backward(), torch.optim.Adam(model.parameters()).step()
        @pytest.mark.parametrize("round", range(4))
        def test_graph(round):
            weights = torch.ones(512, 512, device="cuda")
            weights @ weights
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                output = weights @ weights
            graph.replay()
            assert output[0, 0] == 512
        def test_keeps_loss(): history.append(step()[1])
    """)
    assert run.outcomes() == [("FAILED", "test_keeps_loss")], run


def test_cupy_is_judged_by_its_own_count(lab):
    run = lab.gate("""
        import cupy
        kept = []
        def test_grows_the_pool(): cupy.zeros(GIB, "u1")
        def test_keeps(): kept.append(cupy.zeros(256 * MIB, "u1"))
    """)
    assert run.outcomes() == [("FAILED", "test_keeps")], run
    assert run.reasons() == [
        ("opaque-pool", "test_grows_the_pool", GIB),
        ("outlived-scope", "test_keeps", GIB // 4),
    ]
    assert "kept by test_suite.kept[0]" in run.out


@pytest.mark.parametrize("model", training.MODELS)
def test_a_dry_runs_peak_is_within_two_percent_of_the_cards(lab, model):
    on_card = training.train(lab, model)
    dry = training.train(lab, model, simulate="80GiB")
    assert (on_card.report.simulated, dry.report.simulated) == (False, True)
    assert training.peaks(dry) == pytest.approx(training.peaks(on_card), rel=0.02)
