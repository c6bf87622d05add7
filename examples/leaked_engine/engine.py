"""A stand-in for an inference engine: a child process that takes most of the card."""

import math
import os
import subprocess
import sys
import time
from pathlib import Path

from cuda.bindings import driver

from gpu import GIB, check, free_and_total, scaled

UTILIZATION = 0.7


class Engine:
    # As real engines do, it keeps its children on a list until they are shut down.
    running: "list[subprocess.Popen[str]]" = []  # noqa: RUF012

    def __init__(self) -> None:
        pipe = subprocess.PIPE
        command = [sys.executable, __file__, "--gpu-memory-utilization", str(UTILIZATION)]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdout is not None
        if (answer := self.process.stdout.readline().strip()) != "ready":
            self.process.communicate()
            raise RuntimeError(answer)
        self.running.append(self.process)

    def shut_down(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.running.remove(self.process)


def allocate_kv_cache() -> int:
    return int(check(driver.cuMemAlloc(scaled(56.03))))


def serve() -> None:
    Path("/proc/self/comm").write_text("EngineCore")
    free, total = free_and_total()
    if free < (wanted := math.ceil(total * UTILIZATION)):
        print(f"{free / GIB:.2f} GiB is free, and {wanted / GIB:.2f} GiB is wanted")
        return
    allocate_kv_cache()
    print("ready", flush=True)
    # A real engine would stay for good. This one ends with pytest, or this long after it.
    sys.stdin.read()
    time.sleep(float(os.environ.get("ENGINE_LINGER", "0")))


if __name__ == "__main__":
    serve()
