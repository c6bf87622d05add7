"""The programs that the benchmarks run, and the ways to trace them."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from harness import simulated

PROGRAMS = Path(__file__).with_name("programs")
MIB = 1 << 20


class Row(NamedTuple):
    measure: str
    ours: str
    peers: str
    target: str
    is_met: bool


class Worker:
    """programs/work.py, at work."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def ask(self, expression: str) -> tuple[Any, float]:
        """Its value, and the seconds of CPU time that the calling thread took."""
        assert self.process.stdin
        assert self.process.stdout
        print(expression, file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("done "):
                value, seconds = json.loads(line[5:])
                return value, seconds
        sys.exit(f"bench: {self.process.args!r} ended at {expression}")


class Stage:
    def __init__(self, folder: Path, memray: Path, torch: Path) -> None:
        self.folder, self.memray, self.torch = folder, memray, torch
        self.numbers = itertools.count()
        self.library = subprocess.check_output(["gputrace", "lib"], text=True).strip()
        driver, self.loops = folder / "libcuda.so.1", folder / "loops.so"
        cc: list[str | Path] = ["cc", "-O2", "-g", "-shared", "-fPIC", "-pthread", "-o"]
        subprocess.run([*cc, driver, PROGRAMS / "driver.c"], check=True)
        subprocess.run([*cc, self.loops, PROGRAMS / "loops.c", driver, "-ldl"], check=True)

    @contextlib.contextmanager
    def output(self) -> Iterator[Path]:
        """A folder for a trace, which may be large."""
        folder = self.folder / f"trace-{next(self.numbers)}"
        folder.mkdir()
        yield folder
        shutil.rmtree(folder)

    def python(
        self, tracer: str, output: Path, *words: str | Path, cap_mib: int = 1024
    ) -> list[str]:
        """The command that runs Python under a tracer."""
        ours = [
            f"LD_PRELOAD={self.library}",
            f"GPUTRACE_DIR={output}",
            f"GPUTRACE_RUN_MIB={cap_mib}",
        ]
        memray = ["-m", "memray", "run", "--quiet", "--native", "-f", "-o", f"{output}/memray"]
        command = {
            "untraced": [sys.executable],
            "gputrace": ["env", *ours, sys.executable],
            "memray": ["env", f"PYTHONPATH={self.memray}", sys.executable, *memray],
            "heaptrack": ["heaptrack", "-o", f"{output}/heaptrack", sys.executable],
        }
        return command[tracer] + [str(word) for word in words]

    @contextlib.contextmanager
    def worker(self, tracer: str, output: Path, cap_mib: int = 1024) -> Iterator[Worker]:
        words = PROGRAMS / "work.py", self.loops
        with start(self.python(tracer, output, *words, cap_mib=cap_mib), {}) as worker:
            yield worker

    @functools.cached_property
    def simulator(self) -> dict[str, str]:
        """The environment of a simulated card, without the tracer."""
        return simulated.variables(self.folder / "simulated") | {"PYTHONPATH": str(self.torch)}

    @contextlib.contextmanager
    def torch_worker(self, output: Path | None) -> Iterator[Worker]:
        variables = dict(self.simulator)
        if output:
            variables["LD_PRELOAD"] += f":{self.library}"
            variables["GPUTRACE_DIR"] = str(output)
        with start([sys.executable, str(PROGRAMS / "work.py")], variables) as worker:
            yield worker


@contextlib.contextmanager
def start(command: list[str], variables: dict[str, str]) -> Iterator[Worker]:
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL if command[0] == "heaptrack" else None
    environment = os.environ | variables
    with subprocess.Popen(
        command, env=environment, stdin=pipe, stdout=pipe, stderr=quiet, text=True
    ) as process:
        yield Worker(process)
        process.communicate()


def report(run: Path) -> Any:
    """The run's report, which must not have missed anything."""
    found = json.loads(subprocess.check_output(["gputrace", "report", run, "--format=json"]))
    if blind := [finding["message"] for finding in found["findings"] if finding["kind"] == "blind"]:
        sys.exit(f"bench: the trace is not whole: {blind[0]}")
    return found


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"bench: {what}: the trace has {found}, and the program had {wanted}")
