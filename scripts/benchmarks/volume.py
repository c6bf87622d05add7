"""What a long run costs in disk and in analysis."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stage import MIB, Row, Stage, expect, report

MILLION = 10**6


class Analysis(NamedTuple):
    millions_a_second: float
    cpu_seconds: float
    megabytes: float


def analyse(command: list[str | Path], events: int) -> Analysis:
    """The quickest of three."""

    def once() -> Analysis:
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as it:
            _, status, usage = os.wait4(it.pid, 0)
        if status != 0:
            sys.exit(f"bench: {command} failed")
        rate = events / MILLION / (time.perf_counter() - began)
        return Analysis(rate, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)

    return max(once() for _ in range(3))


def trace_and_analyse(stage: Stage, tracer: str, events: int) -> Analysis:
    with stage.output() as output:
        with stage.worker(tracer, output, cap_mib=8192) as worker:
            worker.ask(f"loops.pairs(long({events // 2}), 1000)")
        if tracer == "heaptrack":
            return analyse(["heaptrack_print", *output.iterdir()], events)
        sites = report(output)["processes"][0]["sites"]
        expect("pairs", sum(site["total_allocations"] for site in sites), events // 2)
        return analyse(["gputrace", "report", output], events)


def analysis(stage: Stage, most: int) -> Iterator[Row]:
    ours, peer = (
        trace_and_analyse(stage, name, 10 * MILLION) for name in ("gputrace", "heaptrack")
    )
    ratio = ours.millions_a_second / peer.millions_a_second
    yield Row(
        "analysis of 10 million events",
        f"{ours.millions_a_second:.1f} million a second, {ratio:.1f}x heaptrack_print; "
        f"{ours.cpu_seconds:.1f} s of CPU",
        f"heaptrack_print {peer.millions_a_second:.1f} million a second; "
        f"{peer.cpu_seconds:.1f} s of CPU",
        "2.5x heaptrack_print",
        ratio >= 2.5,
    )
    large = trace_and_analyse(stage, "gputrace", most)
    yield Row(
        f"analysis of {most // MILLION} million events",
        f"{large.millions_a_second:.1f} million a second, in {large.megabytes:.0f} MB",
        "",
        "linear, 200 MB",
        large.millions_a_second > 0.8 * ours.millions_a_second and large.megabytes < 200,
    )


def disk(stage: Stage, events: int) -> Iterator[Row]:
    """The cap is 1 GiB for each billion events."""
    tests, cap_mib = events // (10 * MILLION), 1024 * events // 10**9
    with stage.output() as output:
        with stage.worker("gputrace", output, cap_mib) as worker:
            truth = [worker.ask(f"test('{at}', {events // tests})")[0] for at in range(tests)]
        size, found = sum(path.stat().st_size for path in output.iterdir()), report(output)
        reading = analyse(["gputrace", "report", output], events)
    cards = [test["devices"][0] for test in found["tests"]]
    figures = [
        [
            card["pytorch_peak"]["allocated_bytes"],
            card["pytorch_after"]["allocated_bytes"] - card["pytorch_before"]["allocated_bytes"],
        ]
        for card in cards
    ]
    expect("each test's peak and leak", figures, truth)
    sites = found["processes"][0]["tensor_sites"]
    expect("bytes at the peak", sum(site["bytes_at_peak"] for site in sites), max(truth)[0])
    made = sum(site["total_allocations"] for site in sites)
    expect("enough tensors", 2 * made >= events, True)
    yield Row(
        f"disk for {events // MILLION:,} million tensor events in {tests} tests",
        f"{size / MIB:.0f} MiB, every peak and leak exact; analysed in "
        f"{reading.cpu_seconds:.0f} s of CPU and {reading.megabytes:.0f} MB",
        "",
        f"{cap_mib:,} MiB",
        size <= cap_mib * MIB,
    )
