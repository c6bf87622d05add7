"""What a process that has ended keeps of the run's cap."""

import os
import subprocess
import sys
from collections.abc import Iterator

from stage import MIB, PROGRAMS, Row, Stage, expect, report

PROCESSES, TENSORS, STEPS = 2000, 70_000, 112
# Tensors may fill 14 sixteenths of the default cap, and logs in the first sixteenth stay whole.
ROOM = 13 * 64 * MIB


def disk(stage: Stage) -> Iterator[Row]:
    """Under a small cap, one process takes the run past the point where ended logs are shrunk.

    The process is marked as a test, since a run with no tests would be compacted as a server's is.
    """
    variables = os.environ | {"PYTHONPATH": str(stage.torch), "GPUTRACE_RUN_MIB": "32"}
    with stage.output() as output:
        run = ["gputrace", "run", "--simulate", "80GiB", "--dir", str(output), "--"]
        train = [*run, "gputrace", "mark", "train", "--"]
        train += [sys.executable, str(PROGRAMS / "train.py"), "cuda"]
        steps = f"small {STEPS}".encode()
        subprocess.run(train, input=steps, env=variables, check=True, capture_output=True)
        [process] = [it for it in report(output)["processes"] if it["tensor_sites"]]
        size = sum(log.stat().st_size for log in output.glob(f"{process['pid']}-*.gtlog"))
    made = sum(site["total_allocations"] for site in process["tensor_sites"])
    expect(f"at least {TENSORS:,} tensors", min(made, TENSORS), TENSORS)
    yield Row(
        f"disk for an ended PyTorch process that made {made:,} tensors",
        f"{size / 1024:.0f} KiB, so {ROOM // size:,} fit the default cap",
        "",
        f"{PROCESSES:,} fit",
        size * PROCESSES <= ROOM,
    )
