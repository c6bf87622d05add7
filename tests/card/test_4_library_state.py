"""What real libraries make on first use and keep. The rules for it come from PyTorch's source."""

import pytest

pytestmark = pytest.mark.driver

GROUP = """
        import torch, torch.distributed as dist
        @pytest.fixture(scope="session", autouse=True)
        def world():
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
            yield
            dist.destroy_process_group()
        def reduce(group=None): dist.all_reduce(torch.ones(1024, device="cuda"), group=group)
"""


def kept_for(run, library):
    return [finding for finding in run.findings("one-time") if f"of {library}" in finding.message]


def test_a_lazily_made_nccl_communicator_is_one_time(lab):
    run = lab.gate(f"""{GROUP}
        @pytest.mark.parametrize("round", range(4))
        def test_reduces(round): reduce()
    """)
    assert kept_for(run.succeeded(), "NCCL")


def test_nccl_communicators_that_pile_up_fail(lab):
    run = lab.gate(f"""{GROUP}
        @pytest.mark.parametrize("round", range(3))
        def test_regroups(round): reduce(dist.new_group([0]))
    """)
    assert run.outcomes() == [("FAILED", "test_regroups[2]")], run


def test_nvshmems_state_is_one_time(lab):
    run = lab.gate(f"""{GROUP}
        import torch.distributed._symmetric_memory as symmetric
        symmetric.set_backend("NVSHMEM")
        @pytest.mark.parametrize("round", range(4))
        def test_meets(round):
            symmetric.rendezvous(symmetric.empty(1024, device="cuda"), dist.group.WORLD)
    """)
    assert kept_for(run.succeeded(), "NVSHMEM")


def test_cuffts_plan_cache_is_one_time(lab):
    run = lab.gate("""
        import torch
        # A prime length needs tables on the card.
        @pytest.mark.parametrize("length", [1_000_003, 1_000_033, 1_000_037, 1_000_039])
        def test_transforms(length): torch.fft.fft(torch.ones(length, device="cuda"))
    """)
    assert len({finding.test for finding in kept_for(run.succeeded(), "cuFFT")}) == 4


def test_cudnns_dropout_state_is_one_time(lab):
    run = lab.gate("""
        import torch
        @pytest.mark.parametrize("seed", range(4))
        def test_recurs(seed):
            torch.manual_seed(seed)
            layers = torch.nn.LSTM(64, 64, num_layers=2, dropout=0.5, device="cuda")
            layers(torch.ones(8, 4, 64, device="cuda"))
    """)
    assert any(finding.are_tensors for finding in kept_for(run.succeeded(), "cuDNN"))
