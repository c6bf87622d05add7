"""Plans and scheduled runs, for the tests and for scripts/bench-schedule."""

import json
import shutil

from harness import GIB, PROGRAMS
from harness.lab import parse

PLAN = "plan.json"


def copy_mixed_suite(lab, with_torch=False):
    ignored = [] if with_torch else ["test_torch.py"]
    source = PROGRAMS / "mixed_suite"
    shutil.copytree(source, lab.path, dirs_exist_ok=True, ignore=lambda *_: ignored)
    if with_torch:
        lab.use_torch()


def measure(lab, code, *arguments, **options):
    """Runs the suite one test at a time, and gives the plan that it writes from that."""
    run = lab.plugin(code, "--gputrace", *arguments, **options).succeeded()
    return plan_from(lab, run.directory)


def plan_from(lab, *sources):
    lab.gputrace("plan", *sources, "-o", PLAN).succeeded()
    return parse((lab.path / PLAN).read_text())


def entry(*gibibytes, seconds=1, **fields):
    """Of a test that allocates that much on each card, in pytest's own process."""
    contexts = [ordinal for ordinal, size in enumerate(gibibytes) if size]
    sizes = [round(size * 1024) for size in gibibytes]
    return {"seconds": seconds, "peak_mib": sizes, "contexts": contexts, **fields}


def write_plan(lab, fixtures=None, **tests):
    """Each keyword is a test of test_suite.py."""
    plan = {
        "gputrace_plan": 1,
        "worker": {"seconds": 0.5, "context_mib": 512},
        "fixtures": fixtures or {},
        "tests": {f"test_suite.py::{name}": test for name, test in tests.items()},
    }
    return lab.write(PLAN, json.dumps(plan, indent=1))


def scheduled(lab, code, workers, *arguments, **options):
    return lab.plugin(code, f"-n{workers}", f"--gputrace-schedule={PLAN}", *arguments, **options)


def attempts(run, name=None):
    """Those of the run's schedule, or of one test."""
    (schedule,) = run.report.schedules
    return [test for test in schedule.tests if name in (None, test.id.partition("::")[2])]


def overlap(one, other):
    return one.from_seconds < other.to_seconds and other.from_seconds < one.to_seconds


def share_a_card(one, other):
    devices = [{card.device for card in test.cards} for test in (one, other)]
    return one is not other and overlap(one, other) and bool(devices[0] & devices[1])


def two_cards(lab):
    lab.cards(24 * GIB, 24 * GIB)
