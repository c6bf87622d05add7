"""What tracing adds to the traced program."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator

from stage import MIB, Row, Stage, Worker, expect, report

ROUNDS = 15
TRACERS = ["untraced", "gputrace", "memray", "heaptrack"]


def added(workers: dict[str, Worker], expression: str, count: int) -> dict[str, float]:
    """Microseconds more than untraced for one of `count`. The workers take turns."""
    rounds = [
        {name: worker.ask(expression)[1] for name, worker in workers.items()}
        for _ in range(1 + ROUNDS)
    ][1:]
    return {
        name: statistics.median(turn[name] - turn["untraced"] for turn in rounds) * 1e6 / count
        for name in workers
    }


def memory_added(workers: dict[str, Worker]) -> dict[str, float]:
    peaks = {name: worker.ask("resident_peak()")[0] for name, worker in workers.items()}
    return {name: (peak - peaks["untraced"]) / 1e6 for name, peak in peaks.items()}


def pairs(stage: Stage) -> Iterator[Row]:
    count = 200_000
    for stacks, label in ((1, "one stack"), (1000, "1,000 stacks")):
        with stage.output() as output:
            with contextlib.ExitStack() as stack:
                workers = {
                    name: stack.enter_context(stage.worker(name, output)) for name in TRACERS
                }
                micros = added(workers, f"loops.pairs(long({count}), {stacks})", count)
            sites = report(output)["processes"][0]["sites"]
            expect("pairs", sum(site["total_allocations"] for site in sites), (1 + ROUNDS) * count)
        ratio = micros["gputrace"] / micros["memray"]
        yield Row(
            f"added to an allocate-and-free pair, {label}",
            f"{micros['gputrace']:.2f} µs, {ratio:.2f}x memray",
            f"memray {micros['memray']:.2f} µs, heaptrack {micros['heaptrack']:.2f} µs",
            "0.5x memray",
            ratio <= 0.5,
        )


def tensors(stage: Stage) -> Iterator[Row]:
    count = 60_000
    with stage.output() as output:
        with contextlib.ExitStack() as stack:
            outputs = {"untraced": None, "gputrace": output, "PyTorch": None}
            workers = {
                name: stack.enter_context(stage.torch_worker(outputs[name])) for name in outputs
            }
            workers["PyTorch"].ask("record_history()")
            micros = added(workers, f"tensors({count})", count)
            megabytes = memory_added(workers)
        sites = report(output)["processes"][0]["tensor_sites"]
        expect("tensors", sum(site["total_allocations"] for site in sites), (1 + ROUNDS) * count)
    ratio = micros["gputrace"] / micros["PyTorch"]
    yield Row(
        "added to a tensor's allocation and free",
        f"{micros['gputrace']:.2f} µs, {ratio:.2f}x PyTorch",
        f"PyTorch's recorder {micros['PyTorch']:.2f} µs",
        "0.5x PyTorch",
        ratio <= 0.5,
    )
    yield Row(
        "memory added to that PyTorch process",
        f"{megabytes['gputrace']:.0f} MB",
        f"PyTorch's recorder {megabytes['PyTorch']:.0f} MB",
        "32 MB",
        megabytes["gputrace"] < 32,
    )


def threads(stage: Stage) -> Iterator[Row]:
    count, many = 125_000, 8
    with stage.output() as output, contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(stage.worker(name, output)) for name in TRACERS}
        waits = {name: it.ask(f"waits({count}, {many})")[0] for name, it in workers.items()}
        for worker in workers.values():
            worker.ask(f"waits({MIB // 256}, 256), loops.pairs(long({count}), 1000)")
        megabytes = memory_added(workers)
    yield Row(
        f"times that a thread slept, in a million pairs by {many} threads",
        f"{waits['gputrace']:,}",
        f"memray {waits['memray']:,}, heaptrack {waits['heaptrack']:,}",
        "no lock for all",
        waits["gputrace"] < count * many / 1000,
    )
    yield Row(
        "memory added to that process, with 256 threads and 1,000 stacks",
        f"{megabytes['gputrace']:.0f} MB",
        f"memray {megabytes['memray']:.0f} MB, heaptrack {megabytes['heaptrack']:.0f} MB",
        "32 MB",
        megabytes["gputrace"] < 32,
    )


def milliseconds(commands: list[tuple[list[str], dict[str, str]]], rounds: int) -> list[float]:
    """How much longer each command takes than the first."""

    def once(command: list[str], variables: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
        return (time.perf_counter() - began) * 1000

    turns = [[once(*command) for command in commands] for _ in range(rounds)]
    return [
        statistics.median(turn[at] - turn[0] for turn in turns) for at in range(1, len(commands))
    ]


def start_up(stage: Stage) -> Iterator[Row]:
    with stage.output() as output:
        traced = {"LD_PRELOAD": stage.library, "GPUTRACE_DIR": f"{output}/run"}
        [ours] = milliseconds([(["true"], {}), (["true"], traced)], 500)
        status = subprocess.check_output(["cat", "/proc/self/status"], env=os.environ | traced)
        is_idle = b"Threads:\t1\n" in status and not any(output.iterdir())
        peers = [stage.python(name, output, "-c", "pass") for name in ("untraced", *TRACERS[2:])]
        memray, heaptrack = milliseconds([(command, {}) for command in peers], 5)
    yield Row(
        "added to the start of a process that never uses CUDA",
        f"{ours:.2f} ms, " + ("no file, no thread" if is_idle else "with a file or a thread"),
        f"memray {memray:.0f} ms, heaptrack {heaptrack:.0f} ms",
        "1 ms",
        ours < 1 and is_idle,
    )
