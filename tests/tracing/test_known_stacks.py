"""A stack that was seen before is confirmed, and not unwound again."""

from harness.lab import only


def test_no_allocation_gets_the_stack_of_another_way(lab):
    sites = lab.preloaded(lab.compile("winding.c", "-l:libcuda.so.1")).succeeded().process().sites
    assert (len(sites), sum(site.held_allocations for site in sites)) == (64, 10_000)
    for site in sites:
        digits = [frame.function[-1] for frame in site.stack if frame.function.startswith("step_")]
        assert site.held_bytes == site.held_allocations * (int("".join(digits), 4) + 1)


def test_a_known_stack_does_not_wait_for_the_loaders_lock(lab):
    run = lab.preloaded(lab.compile("winding.c", "-l:libcuda.so.1"), "locked").succeeded()
    assert only(run.process().sites).total_allocations == 3
