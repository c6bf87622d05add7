"""Tensors whose memory is unmapped while an engine sleeps are not on the card."""

from harness import GIB, MIB
from harness.lab import only, short


def suite(lab, tests):
    lab.use_torch()
    allocator = lab.compile("sleepy_allocator.c", "-shared", "-l:libcuda.so.1")
    return f"""
        import torch
        plugged = torch.cuda.memory.CUDAPluggableAllocator("{allocator}", "take", "give_back")
        pool, KEPT = torch.cuda.MemPool(plugged.allocator()), []
        library = ctypes.CDLL("{allocator}")
        def empty(size): return torch.empty(size, dtype=torch.uint8, device="cuda")
        def load():
            with torch.cuda.use_mem_pool(pool): return empty(GIB)
        {tests.strip()}
    """


def test_sleeping_tensors_are_no_part_of_a_peak_or_of_a_failure(lab):
    lab.cards(4 * GIB)
    tests = """
        def test_trains_meanwhile():
            weights = load()
            library.doze()
            empty(2 * GIB)
            with pytest.raises(torch.OutOfMemoryError): empty(5 * GIB)
            library.wake()
    """
    run = lab.bare_pytest(suite(lab, tests))
    assert run.test("test_trains_meanwhile").peak_bytes == 2 * GIB, run
    oom = only(run.findings("oom"))
    assert (oom.holders, oom.oom.free_bytes) == ([], 4 * GIB - 256 * MIB)


def test_the_test_that_wakes_an_engine_and_leaves_it_is_the_one_that_leaks(lab):
    tests = """
        def test_leaves_it_asleep(): KEPT.append(load()), library.doze()
        def test_wakes_it(): library.wake()
    """
    run = lab.gate(suite(lab, tests))
    failing = [(short(it.test), it.bytes) for it in run.report.findings if it.fails]
    assert failing == [("test_wakes_it", GIB)], run
