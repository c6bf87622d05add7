"""A free whose address goes to another thread before the free has returned."""

import pytest

from harness import MIB
from harness.lab import library

KINDS = {
    "plain": ("alloc(4 * MIB)", "cuMemFree_v2"),
    "async": ("make('cuMemAllocAsync', 4 * MIB, 0)", "cuMemFreeAsync"),
    "vmm": ("create(4 * MIB)", "cuMemRelease"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_gate_fails_the_other_threads_leak(lab, kind):
    take, give_back = KINDS[kind]
    slow = lab.compile("slow_free.c", "-shared")
    run = lab.gate(
        f"""
        import threading
        own = ctypes.CDLL(None)
        has_freed, may_return = (c_int.in_dll(own, name) for name in ("has_freed", "may_return"))
        start()
        blocks = [{take}]
        def leak():
            start()
            while not has_freed.value: time.sleep(0.001)
            blocks.append({take})
            may_return.value = 1
        def test_first(): pass
        def test_leaks():
            may_return.value = 0
            (thread := threading.Thread(target=leak)).start()
            assert own.{give_back}(c_uint64(blocks[0]), None) == 0
            thread.join()
            assert blocks[0] == blocks[1]
        """,
        env={"LD_PRELOAD": f"{library()}:{slow}:libcuda.so.1"},
    )
    assert run.outcomes() == [("FAILED", "test_leaks")]
    assert ("outlived-scope", "test_leaks", 4 * MIB) in run.reasons()
    assert "LEAK" in run.out.partition("= gputrace =")[0]


def test_a_free_that_the_driver_refuses_leaves_the_block_a_leak(lab):
    run = lab.gate("""
        def test_first(): start()
        def test_leaks(): assert attempt("cuMemFreeHost", alloc(4 * MIB)) != 0
    """)
    assert run.outcomes() == [("FAILED", "test_leaks")]
    assert run.reasons() == [("outlived-scope", "test_leaks", 4 * MIB)]
