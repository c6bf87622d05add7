"""Without the gate, what a later collection frees is a cycle, as it is under the gate."""

import pytest

from harness import MIB, TENSOR

SUITE = f"""{TENSOR}
        import gc
        gc.disable()
        kept = []
        def cycle(size):
            tensor = Tensor(size * MIB)
            tensor.self = tensor
            return tensor
        def test_cycle(): cycle(2)
        def test_leaks(): kept.append(Tensor(3 * MIB))
        def test_collects_and_then_frees_by_hand(): gc.collect(), kept.clear()
        def test_cycle_until_the_end(): cycle(4)
        def test_leaks_a_cycle(): kept.append(cycle(5))
"""
EXPECTED = [
    ("cycle", "test_cycle", 2 * MIB),
    ("cycle", "test_cycle_until_the_end", 4 * MIB),
    ("outlived-scope", "test_leaks", 3 * MIB),
    ("outlived-scope", "test_leaks_a_cycle", 5 * MIB),
]


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["serial", "xdist"])
def test_the_library_alone_tells_a_collection_from_a_free_by_hand(lab, workers):
    assert lab.bare_pytest(SUITE, *workers).succeeded().reasons() == EXPECTED


@pytest.mark.parametrize("flag", ["--gputrace", "--gputrace-fail"])
def test_the_plugin_gives_the_same_findings_with_and_without_the_gate(lab, flag):
    assert lab.plugin(SUITE, flag).reasons() == EXPECTED


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14", "3.14t"])
def test_a_collection_is_seen_on_each_python(lab, version):
    lab.use_python(version)
    lab.script(SUITE, "test_suite.py")
    run = lab.preloaded(lab.interpreter, "-m", "pytest", "-pno:gputrace", "-pno:cacheprovider")
    assert run.succeeded().reasons() == EXPECTED


@pytest.mark.slow
def test_pytorchs_tensors_in_cycles_are_clean(lab):
    lab.use_torch()
    run = lab.bare_pytest("""
        import torch
        class Trainer:
            def __init__(self): self.me, self.weights = self, torch.empty(MIB, device="cuda")
        @pytest.mark.parametrize("round", range(4))
        def test_fits(round): Trainer()
    """)
    assert (run.report.verdict, run.findings("leak")) == ("clean", [])
    assert run.findings("cycle")
