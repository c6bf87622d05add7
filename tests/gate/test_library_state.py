"""What libraries make on first use and keep is `one-time`, unless it piles up.

The libraries here are stand-ins with the real ones' file names. tests/card has the real ones.
"""

import pytest

from harness import MIB, outside
from harness.lab import only, short


def stand_in(lab, name):
    return lab.compile("library_state.c", "-shared", "-l:libcuda.so.1", name=name)


def with_reason(run, reason):
    return [finding for finding in run.report.findings if finding.reason == reason]


@pytest.mark.parametrize(
    ("file", "name"), [("libnccl.so.2", "NCCL"), ("libnvshmem_host.so.3", "NVSHMEM")]
)
def test_communicators_are_one_time_until_one_place_piles_them_up(lab, file, name):
    run = lab.gate(f"""
        start()
        library = ctypes.CDLL("{stand_in(lab, file)}")
        def collective(name): getattr(library, name)()
        def test_first_use(): collective("create")
        def test_connects(): collective("reduce")
        def test_connects_another_way(): collective("gather")
        def test_second_group(): library.create()
        def test_third_group(): library.create()
        @pytest.mark.parametrize("round", range(3))
        def test_new_group_each_time(round): library.create()
    """)
    assert run.outcomes() == [("FAILED", "test_new_group_each_time[2]")]
    assert "destroy each communicator" in run.out
    kept = with_reason(run, "communicator")
    assert (len(kept), {finding.kind for finding in kept}) == (7, {"one-time"})
    assert f"a communicator of {name}" in kept[0].message


def test_communicators_from_many_tests_own_lines_pile_up_too(lab):
    head = f"start()\nlibrary = ctypes.CDLL('{stand_in(lab, 'libnccl.so.2')}')\n"
    run = lab.gate(head + "".join(f"def test_{n}(): library.create()\n" for n in range(1, 10)))
    assert run.outcomes() == [("FAILED", "test_8"), ("FAILED", "test_9")]


@pytest.mark.slow
def test_pytorch_ships_libraries_with_the_names_that_the_rules_know():
    packages = outside.from_pypi(*outside.TORCH["2.16"])
    for file in ["libnccl.so.2", "libnvshmem_host.so.3", "libcufft.so.12", "libtorch_cuda.so"]:
        assert only(packages.rglob(file)).stat().st_size > MIB


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.16", "2.4"])
def test_pytorchs_fft_plans_and_dropout_state_are_one_time_and_results_are_not(lab, release):
    lab.use_torch(release)
    lab.prepend("LD_PRELOAD", library := stand_in(lab, "libcufft_plans.so"))
    run = lab.gate(f"""
        import torch
        kept = []
        def spectrum(length): return torch.fft.rfft(torch.empty(length, device="cuda"))
        def recur():
            layers = torch.nn.LSTM(256, 256, num_layers=2, dropout=0.5, device="cuda")
            return layers(torch.empty(64, 32, 256, device="cuda"))[0].detach()
        @pytest.mark.parametrize("length", range(16, 20))
        def test_new_plan(length): spectrum(length)
        def test_dropout(): recur()
        def test_keeps_a_spectrum(): kept.append(spectrum(MIB))
        def test_keeps_an_output(): kept.append(recur())
        @pytest.mark.parametrize("round", range(3))
        def test_own_plans(round):
            ctypes.CDLL("{library}").create()
    """)
    failed = ["test_keeps_a_spectrum", "test_keeps_an_output", "test_own_plans[2]"]
    assert [name for _, name in run.outcomes()] == failed, run
    kept = with_reason(run, "workspace")
    state = only(finding for finding in kept if "cuDNN" in finding.message)
    assert (short(state.test), state.bytes) == ("test_dropout", 3 * MIB)
    plans = [finding.bytes for finding in kept if "test_new_plan" in finding.test]
    assert plans == [2 * MIB] * 4
