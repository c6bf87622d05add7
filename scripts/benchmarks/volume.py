"""What a long run costs in disk and in analysis."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stage import MIB, PROGRAMS, Row, Stage, expect, report

MILLION = 10**6
MANIFEST = Path(__file__).resolve().parents[2] / "Cargo.toml"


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


def analyse_with_heaptrack(output: Path, events: int) -> Analysis:
    command: list[str | Path] = ["heaptrack_print", *output.iterdir()]
    summary = subprocess.check_output(command, text=True)
    calls = int(summary.rpartition("calls to allocation functions: ")[2].split()[0])
    expect("whether heaptrack has every event", 2 * calls >= events, True)
    return analyse(command, events)


def trace_and_analyse(stage: Stage, tracer: str, events: int) -> Analysis:
    with stage.output() as output:
        with stage.worker(tracer, output, cap_mib=8192) as worker:
            worker.ask(f"loops.pairs(long({events // 2}), 1000)")
        if tracer == "heaptrack":
            return analyse_with_heaptrack(output, events)
        sites = report(output)["processes"][0]["sites"]
        expect("pairs", sum(site["total_allocations"] for site in sites), events // 2)
        return analyse(["gputrace", "report", output], events)


def trace_suite_and_analyse(stage: Stage, tracer: str, events: int) -> Analysis:
    """The cap is high enough that no tensor is left out of the log."""
    pytest = ["-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "-p", "no:gputrace"]
    variables = os.environ | {"LOOPS": str(stage.loops), "EVENTS": str(events)}
    with stage.output() as output:
        command = stage.python(tracer, output, *pytest, PROGRAMS / "test_tensors.py", cap_mib=8192)
        subprocess.run(command, env=variables, check=True, capture_output=True)
        if tracer == "heaptrack":
            return analyse_with_heaptrack(output, events)
        found = report(output)
        expect("leaking tests", sum(test["leaked_bytes"] > 0 for test in found["tests"]), 100)
        return analyse(["gputrace", "report", output], events)


def beside_heaptrack(measure: str, ours: Analysis, peer: Analysis) -> Row:
    ratio = ours.millions_a_second / peer.millions_a_second
    return Row(
        measure,
        f"{ours.millions_a_second:.1f} million a second, {ratio:.1f}x heaptrack_print; "
        f"{ours.cpu_seconds:.1f} s of CPU",
        f"heaptrack_print {peer.millions_a_second:.1f} million a second; "
        f"{peer.cpu_seconds:.1f} s of CPU",
        "1.2x heaptrack_print; the goal is 2.5x",
        ratio >= 1.2,
    )


def analysis(stage: Stage, most: int) -> Iterator[Row]:
    tracers = "gputrace", "heaptrack"
    ours, peer = (trace_and_analyse(stage, name, 10 * MILLION) for name in tracers)
    yield beside_heaptrack("analysis of 10 million driver events", ours, peer)
    in_tests = (trace_suite_and_analyse(stage, name, 10 * MILLION) for name in tracers)
    yield beside_heaptrack("analysis of 10 million tensor events in 100 tests", *in_tests)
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


def month(stage: Stage, days: int) -> Iterator[Row]:
    """analyzer/examples/month.rs is both the server and its collector, on a made-up clock."""
    example = ["--release", "--quiet", "-p", "gputrace", "--example", "month"]
    with stage.output() as output:
        command = [
            "cargo",
            "run",
            "--manifest-path",
            str(MANIFEST),
            *example,
            str(output),
            str(days),
        ]
        truth, found = json.loads(subprocess.check_output(command)), report(output)
    server = found["processes"][0]
    for name, sites, field in [
        ("driver_peak", "sites", "bytes_at_peak"),
        ("tensors_peak", "tensor_sites", "bytes_at_peak"),
        ("tensors_held", "tensor_sites", "held_bytes"),
    ]:
        expect(name, sum(site[field] for site in server[sites]), truth[name])
    rates = [round(it["growth"]["bytes_per_second"]) for it in found["findings"] if it["fails"]]
    expect("the leak's rate", rates, [round(truth["leak_per_second"])])
    first, last = truth["days"][1], truth["days"][-1]
    yield Row(
        f"a server for {days} days, {truth['events'] // MILLION} million events",
        f"at most {first['disk'] / MIB:.0f} MiB of disk and {first['memory'] / 1e6:.0f} MB of "
        f"memory by day 2, and {last['disk'] / MIB:.0f} MiB and {last['memory'] / 1e6:.0f} MB by "
        f"day {days}; the peaks, what is held and the leak's rate exact",
        "",
        "within a quarter of day 2",
        all(last[figure] <= 1.25 * first[figure] for figure in first),
    )
