"""A server that counts for itself. Its spans have long names, so that it fills a log quickly."""

import collections
import os
import time
from pathlib import Path

import gputrace
import tensors
from cu import MIB, alloc, free, say

RUN = Path(os.environ["GPUTRACE_DIR"])
CAP = int(os.environ["GPUTRACE_RUN_MIB"]) * MIB
cache, leaked = collections.deque(), []
counts = collections.Counter(allocations=1, tensors=0, requests=0)


def size_of_run():
    sizes = []
    for path in RUN.glob("*.gt*"):
        try:
            sizes.append(path.stat().st_size)
        except FileNotFoundError:
            continue
    return sum(sizes)


def note_peaks(buffer, spike):
    counts["peak"] = max(counts["peak"], buffer + len(leaked) * 2 * MIB)
    counts["tensors_peak"] = max(counts["tensors_peak"], spike + len(cache) * MIB)


def leak():
    leaked.append(alloc(2 * MIB))
    counts["allocations"] += 1


def remember():
    cache.append(tensors.make(MIB))
    if len(cache) > 20:
        tensors.drop(cache.popleft())


def request(leaks):
    number = counts["requests"] = counts["requests"] + 1
    # The peaks are early, where the run will have been compacted many times.
    size = 4000 * MIB if number == 77 else (1 + number % 7) * 2 * MIB
    spike = 3000 * MIB if number == 99 else (1 + number % 5) * MIB
    with gputrace.span("request " + "x" * 4000):
        buffer = alloc(size)
        note_peaks(size, spike), tensors.spike(spike), free(buffer)
    remember()
    counts.update(allocations=1, tensors=2)
    if leaks and number % 100 == 0:
        leak()


def serve(requests, leaks=True, until=lambda: False):
    """It rests while the run is nearly full, so that a busy machine's collector can keep up."""
    for number in range(requests):
        if until():
            break
        request(leaks)
        deadline = time.monotonic() + 60
        while number % 50 == 0 and size_of_run() > CAP * 0.7 and not until():
            assert time.monotonic() < deadline, "nothing has been compacted"
            time.sleep(0.01)
    say(**counts, held=len(leaked) * 2 * MIB, tensors_held=len(cache) * MIB, pid=os.getpid())


def collector():
    return int(next(RUN.glob("collector-*.gtlog")).name.split("-")[1])
