"""`--gputrace-shard`."""

from harness.lab import short
from harness.scheduling import PLAN, entry, scheduled, write_plan

SUITE = """
    @pytest.mark.parametrize("seconds", [50, 40, 30, 20, 10, 9, 1])
    def test_takes(seconds): pass
"""


def test_shards_part_the_suite_into_equal_times_with_or_without_workers(lab):
    times = [50, 40, 30, 20, 10, 9, 1]
    write_plan(lab, **{f"test_takes[{each}]": entry(1, seconds=each) for each in times})
    first = scheduled(lab, SUITE, 2, "--gputrace-shard=1/2")
    flags = "-pno:xdist", f"--gputrace-schedule={PLAN}", "--gputrace-shard", "2/2"
    second = lab.plugin(SUITE, *flags, env={"PYTEST_ADDOPTS": "-pno:rerunfailures"})
    parts = [
        [int(short(test.id)[11:-1]) for test in run.succeeded().report.tests]
        for run in (first, second)
    ]
    assert sorted(parts[0] + parts[1], reverse=True) == times
    assert [sum(part) for part in parts] == [80, 80]


def test_a_shard_that_gets_no_test_has_not_failed(lab):
    write_plan(lab, test_a=entry(1))
    assert scheduled(lab, "def test_a(): pass", 1, "--gputrace-shard=2/2").status == 0
    assert scheduled(lab, None, 0, "--gputrace-shard=2/2", "-knothing").status == 5
