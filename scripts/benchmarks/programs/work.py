"""Evaluates each line of input under 30 Python frames, and prints its value and CPU time."""

import ctypes
import json
import resource
import sys
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any

loops = ctypes.CDLL(sys.argv[1]) if sys.argv[1:] else ctypes.CDLL(None)
long = ctypes.c_long


def nested(depth: int) -> Callable[[str], Any]:
    """Each frame is another function, of another file."""
    call: Callable[[str], Any] = lambda line: eval(line)  # noqa: E731
    for level in range(depth):
        names = {"inner": call}
        source = f"def level_{level}(line):\n    return inner(line)"
        exec(compile(source, f"/project/package/module_{level}.py", "exec"), names)
        call = names[f"level_{level}"]
    return call


def waits(count: int, threads: int) -> int:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    loops.pairs_in_threads(long(count), threads)
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before


def tensors(count: int) -> None:
    import torch

    device = torch.device("cuda")
    for _ in repeat(None, count):
        torch.empty(1024, device=device)


def record_history() -> None:
    import torch

    torch.cuda.memory._record_memory_history(context="alloc", stacks="python", max_entries=100_000)


def test(name: str, events: int) -> tuple[int, int]:
    """The most that was allocated, and what was leaked."""
    import gputrace

    allocated, peak = (ctypes.c_int64.in_dll(loops, name) for name in ("allocated", "peak"))
    peak.value, loops.train.restype = allocated.value, ctypes.c_int64
    with gputrace.span(name):
        leaked = loops.train(long(events))
    return peak.value, leaked


def resident_peak() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


deep = nested(26)
for line in sys.stdin:
    began = time.thread_time()
    value = deep(line)
    print("\ndone", json.dumps([value, time.thread_time() - began]), flush=True)
