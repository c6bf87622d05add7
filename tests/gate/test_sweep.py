"""What the gate lets go of before it judges, and how much of the heap it collects for that."""

import pytest

from harness import KIB, MIB, TENSOR
from harness.lab import only

WATCHED = f"""{TENSOR}
        import gc
        gc.disable()
        kept, generations = [], []
        gc.callbacks.append(lambda phase, about: generations.append(about["generation"]))
        def cycle():
            tensor = Tensor(8 * MIB)
            tensor.self = tensor
            return tensor
"""
LAST = """
        def test_last(): say(oldest=max(generations, default=None))
"""


def test_a_young_cycle_costs_no_collection_of_the_whole_heap(lab):
    run = lab.gate(WATCHED + "        def test_cycle(): cycle()" + LAST, "-s").succeeded()
    assert (run.said.oldest, run.reasons()) == (1, [("cycle", "test_cycle", 8 * MIB)])


def test_a_cycle_in_the_oldest_generation_is_still_no_leak(lab):
    run = lab.gate(WATCHED + "        def test_cycle(): cycle(), gc.collect(1)" + LAST, "-s")
    assert (run.said.oldest, run.reasons()) == (2, [("cycle", "test_cycle", 8 * MIB)])


@pytest.mark.parametrize(("aging", "oldest"), [("", 1), ("gc.collect(1)", 2)])
def test_a_failed_tests_locals_cost_the_whole_heap_only_if_they_are_old(lab, aging, oldest):
    tests = f"""
        def test_fails():
            local = cycle()
            {aging}
            assert False"""
    run = lab.gate(WATCHED + tests + LAST, "-s")
    assert (run.said.oldest, run.reasons()) == (oldest, [("traceback", "test_fails", 8 * MIB)])


@pytest.mark.slow
@pytest.mark.driver
def test_small_old_cycles_are_collected_only_before_they_could_fail_a_test(lab):
    lab.use_torch()
    tests = """
        import torch
        generations.clear()
        @pytest.mark.parametrize("round", range(8))
        def test_cycle(round):
            tensor = torch.empty(300 * KIB, dtype=torch.uint8, device="cuda")
            tensor.self = tensor
            gc.collect(1)
        def test_last(): say(collections=generations.count(2) // 2)"""
    run = lab.gate(WATCHED + tests, "-s").succeeded()
    assert run.said.collections == 2
    assert [finding.reason for finding in run.findings("leak")] == ["small"] * 6
    assert [finding.bytes for finding in run.findings("cycle")] == [300 * KIB] * 2


def test_a_leak_that_a_marker_or_the_baseline_covers_costs_none_either(lab):
    tests = """
        @pytest.mark.gputrace_allow_leak("4MiB")
        def test_allowed(): kept.append(Tensor(4 * MIB))
        @pytest.mark.parametrize("round", range(2))
        def test_known(round):
            kept.append(Tensor(2 * MIB))
            if "MORE" in os.environ: cycle(), gc.collect(1)"""
    first = lab.gate(WATCHED + tests + LAST, "-s")
    assert first.said.oldest == 2
    lab.gputrace("baseline", first.directory, "-o", "known.json").succeeded()
    flags = ["--gputrace-baseline=known.json", "-s"]
    assert lab.gate(None, *flags).succeeded().said.oldest == 1
    assert lab.gate(None, *flags, env={"MORE": 1}).succeeded().said.oldest == 2


@pytest.mark.slow
@pytest.mark.driver
def test_a_tensor_that_was_sent_to_another_process_and_dropped_by_both_is_no_leak(lab):
    lab.use_torch()
    consumer = """
        def consume(link):
            while (tensor := link.recv()) is not None:
                link.send("has it"), link.recv()
                del tensor
                link.send("dropped it")
    """
    lab.write("consumer.py", consumer)
    code = """
        import consumer, torch
        @pytest.fixture(scope="module")
        def link():
            context = torch.multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            (child := context.Process(target=consumer.consume, args=[theirs], daemon=True)).start()
            yield ours
            ours.send(None), child.join()
        def test_cuda_is_not_started(): alloc(4 * KIB)
        def test_sends(link):
            assert not torch.cuda.is_initialized()
            tensor = torch.empty(64 * MIB, dtype=torch.uint8, device="cuda")
            link.send(tensor), link.recv()
            del tensor
            link.send("drop it"), link.recv()
            say(waiting=torch.cuda.memory_allocated())
        def test_after(link): say(after=torch.cuda.memory_allocated())
    """
    run = lab.gate(code, "-s", wait=10).succeeded()
    assert (run.said.waiting, run.said.after) == (64 * MIB, 0)
    assert only(run.findings("leak")).reason == "small"
