"""Real PyTorch under `gputrace run --simulate`, with no other preload."""

import sys

import pytest

from harness import MIB, outside, training
from harness.lab import only

pytestmark = pytest.mark.slow

EXPECTED_OPERATION = {
    "llama": "ScaledDotProduct",
    "bert": "AddmmBackward",
    "resnet": "CudnnBatchNormBackward",
}


def install_torch(lab, release="2.16"):
    lab.remove_driver()
    lab.prepend("PYTHONPATH", outside.from_pypi(*outside.TORCH[release]))


def dry_run(lab, code, release="2.16", env=None):
    install_torch(lab, release)
    script = lab.script(code)
    return lab.run(sys.executable, script, flags=["--simulate=24GiB"], env=env).succeeded()


@pytest.mark.parametrize("model", training.MODELS)
def test_a_model_trains_and_the_report_has_pytorchs_own_peak(lab, model):
    install_torch(lab)
    run = training.train(lab, model, simulate="24GiB")
    assert training.peaks(run) == (run.said.allocated, run.said.reserved)
    assert any(name.startswith(EXPECTED_OPERATION[model]) for name in run.said.operations)
    # A weight and AdamW's two moments take 12 bytes. The rest is the batch and cuBLAS's workspaces.
    assert 0 < run.said.at_rest - 12 * run.said.parameters < 200 * MIB
    assert run.report.simulated


def test_a_model_that_does_not_fit_runs_out_of_memory_on_the_users_line(lab):
    install_torch(lab)
    run = training.train(lab, "resnet", simulate="4GiB")
    assert run.status == 1
    assert "torch.OutOfMemoryError" in run.err
    stack = only(run.findings("oom")).stack
    assert "loss = model(**batch).loss" in [frame.source for frame in stack]


@pytest.mark.parametrize(("release", "attention"), [("2.16", "Cudnn"), ("2.4", "Flash")])
def test_each_math_library_answers_pytorch(lab, release, attention):
    code = f"""
        import warnings, torch
        from torch import nn
        from torch.nn.attention import SDPBackend, sdpa_kernel
        # PyTorch only warns of an RNN whose weights are not laid out as cuDNN says.
        warnings.filterwarnings("error", "RNN module weights|The CUDA Graph is empty")
        torch.set_default_device("cuda")
        def step(layer, *shape, dtype=torch.float32):
            output = layer(torch.randn(shape, dtype=dtype, requires_grad=True))
            output = output[0] if isinstance(output, tuple) else output
            output.sum().backward()
            return output.grad_fn.name()
        def attend(x):
            with sdpa_kernel(SDPBackend.{attention.upper()}_ATTENTION):
                return nn.functional.scaled_dot_product_attention(x, x, x)

        torch.backends.cudnn.benchmark = True
        step(nn.Conv2d(3, 8, 3), 2, 3, 32, 32), step(nn.ConvTranspose3d(3, 8, 3), 2, 3, 8, 8, 8)
        torch.fft.irfft2(torch.fft.rfft2(torch.ones(8, 8)))
        square = torch.randn(64, 64)
        torch.linalg.qr(square), torch.linalg.svd(square), torch.linalg.eigh(square)
        step(nn.Linear(64, 64).bfloat16(), 8, 64, dtype=torch.bfloat16)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            square @ square
        say(attention=step(attend, 2, 8, 512, 64, dtype=torch.bfloat16))

        networks = [
            nn.LSTM(8, 16, 2, dropout=0.5, bidirectional=True),
            nn.LSTM(8, 16, 3, proj_size=4),
            nn.GRU(8, 16, 2).half(),
            nn.RNN(8, 16).double(),
        ]
        say(networks=[step(it, 5, 2, 8, dtype=it.weight_ih_l0.dtype) for it in networks])
        say(buffers=[it.weight_ih_l0.untyped_storage().nbytes() for it in networks])
        say(weights=[sum(weight.nbytes for weight in it.parameters()) for it in networks])
    """
    said = dry_run(lab, code, release).said
    assert said.attention == f"ScaledDotProduct{attention}AttentionBackward0"
    assert said.networks == ["CudnnRnnBackward0"] * 4
    assert said.buffers == said.weights


def test_a_tensor_sent_to_another_process_is_kept_until_it_is_collected(lab):
    code = """
        import torch
        def receive(pipe):
            tensor = pipe.recv()
            pipe.send(tensor[:3].tolist()), pipe.recv()
            del tensor
            pipe.send("released")

        if __name__ == "__main__":
            spawning = torch.multiprocessing.get_context("spawn")
            ours, theirs = spawning.Pipe()
            (child := spawning.Process(target=receive, args=[theirs])).start()
            ours.send(torch.full([32 * MIB], 7, dtype=torch.uint8).cuda())
            say(seen=ours.recv())
            torch.cuda.ipc_collect(), say(while_open=torch.cuda.memory_allocated())
            ours.send("release"), ours.recv(), say(released=torch.cuda.memory_allocated())
            torch.cuda.ipc_collect(), say(collected=torch.cuda.memory_allocated())
            child.join()
    """
    said = dry_run(lab, code).said
    assert said == {"seen": [7] * 3, "while_open": 32 * MIB, "released": 32 * MIB, "collected": 0}


def test_stale_memory_decides_a_selections_size_unless_scalars_read_as_zero(lab):
    code = """
        import torch
        values = torch.ones(4096).cuda()
        # These leave a count of 1000 wherever the allocator puts the next small tensor.
        [torch.tensor([1000, 0] * 64, dtype=torch.int32).cuda() for _ in range(64)]
        say(selected=len(values.nonzero()), first=values[0].item(), all=values.cpu().sum().item())
    """
    assert dry_run(lab, code).said == {"selected": 1000, "first": 1, "all": 4096}
    zeroed = dry_run(lab, code, env={"GPUTRACE_SIM_ZERO_SCALARS": 1})
    assert zeroed.said == {"selected": 0, "first": 0, "all": 4096}
