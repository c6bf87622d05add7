"""Sizes its KV pool as an engine does: `sized_engine.py NAME [OPTION F]`.

It prints `ready`, serves one request once its input is closed, and ends.
"""

import math
import os
import sys
from pathlib import Path

from cu import GIB, MIB, alloc, byref, c_uint64, free, make, start

TITLES = {"vllm": "VLLM::Worker", "sglang": "sglang::sched", "tensorrt-llm": "trtllm-serve"}


def size(name, gibibytes):
    return round(float(os.environ.get(name, gibibytes)) * GIB)


WEIGHTS, GRAPHS = size("WEIGHTS", 17.1), size("GRAPHS", 1.5)


def memory():
    total = c_uint64()
    return make("cuMemGetInfo_v2", byref(total)), total.value


def init_distributed_environment():
    alloc(64 * MIB)


def load_model():
    for _ in range(4):
        alloc(WEIGHTS // 4)


def allocate_kv_cache(pool):
    alloc(pool)


def capture_model():
    alloc(GRAPHS)


def run_batch(transients=600 * MIB):
    for address in [alloc(transients // 6) for _ in range(6)]:
        free(address)


def profile_cudagraph_memory():
    free(alloc(GRAPHS))


def profile_run():
    """Gives the most that graphs and a batch will take."""
    run_batch()
    profile_cudagraph_memory()
    return GRAPHS + 600 * MIB


def boot(name, fraction):
    start()
    init_distributed_environment()
    before, total = memory()
    if name == "vllm" and before < math.ceil(total * fraction):
        sys.exit(os.environ.get("WORDS", 1))
    if "CRASH" in os.environ and name == "vllm":
        raise OSError("no such model")
    load_model()
    profiled = 0 if name == "sglang" else profile_run()
    after, _ = memory()
    pool = {
        "vllm": math.ceil(total * fraction) - (before - after) - profiled,
        "sglang": after - before * (1 - fraction),
        "tensorrt-llm": (after - profiled) * fraction,
    }[name]
    if pool <= size("LEAST_KV", 0):
        sys.exit(os.environ.get("WORDS", 1))
    if "CRASH" in os.environ:
        raise OSError("no such tokenizer")
    allocate_kv_cache(int(pool))
    capture_model()


def main(name, *options):
    Path("/proc/self/comm").write_text(os.environ.get("TITLE", TITLES[name]))
    boot(name, float(options[-1] if options else os.environ["FRACTION"]))
    print("ready", flush=True)
    sys.stdin.read()
    run_batch(size("BATCH", 600 / 1024))
    print("served", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
