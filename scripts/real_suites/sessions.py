"""Runs one suite, with the gate and without gputrace."""

import contextlib
import ctypes
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import simulated
from real_suites import suites
from real_suites.comparison import Session

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
# Idle threads that spin would count as CPU time. The order of a set can change an outcome, and on
# the simulator so can the stale value that a test reads in place of a kernel's result.
REPEATABLE = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "GPUTRACE_SIM_ZERO_SCALARS": "1"}
PR_SET_CHILD_SUBREAPER = 36
STRAGGLERS_SECONDS = 10


def compare(
    suite: suites.Suite, folder: Path, gate: dict[str, str], *, simulate: bool, at_once: bool
) -> tuple[Session, Session]:
    """The run without gputrace, and the run with the gate.

    A virtual core's speed can halve from one minute to the next. With `at_once` the two runs take
    turns on one core, so each change of speed affects both, and their CPU times can be compared.
    """
    cores = os.sched_getaffinity(0)
    used = {min(cores)} if at_once else cores
    with ProcessPoolExecutor(
        2 if at_once else 1, initializer=os.sched_setaffinity, initargs=(0, used)
    ) as pool:
        gated = pool.submit(run, suite, folder / "gate", gate=gate, simulate=simulate)
        plain = pool.submit(run, suite, folder / "plain", gate=None, simulate=simulate)
        return plain.result(), gated.result()


def run(
    suite: suites.Suite, folder: Path, *, gate: dict[str, str] | None, simulate: bool
) -> Session:
    """Leaves pytest's output in `folder`, and the run if `gate` gives the gate's variables."""
    folder.mkdir(parents=True)
    source, outcomes, output = suites.source(suite), folder / "outcomes.json", folder / "pytest.txt"
    (folder / "pytest.ini").write_text("[pytest]\n")
    command = [
        *(sys.executable, "-m", "pytest", "-c", folder / "pytest.ini", f"--rootdir={source}"),
        *("-p", "no:cacheprovider", "-p", "real_suites_plugin", "--tb=line", "--disable-warnings"),
        *(["-p", "no:gputrace"] if gate is None else ["--gputrace-fail"]),
        *(f"--most-cases={suite.most_cases}", f"--outcomes={outcomes}", "-k", suite.selection),
        *(f"tests/test_{name}.py" for name in suite.files.split()),
    ]
    variables = os.environ | environment(source, folder, simulate)
    if gate is not None:
        variables |= gate | {"GPUTRACE_DIR": str(folder / "run")}
    # The collector outlives its parent, and its CPU time counts only if this process adopts it.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began = children_cpu_seconds()
    with output.open("w") as file:
        done = subprocess.run(
            command, cwd=source, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )
    wait_for_adopted()
    seconds = children_cpu_seconds() - began
    if done.returncode not in (0, 1) or not outcomes.exists():
        sys.exit(f"real-suites: pytest did not finish (status {done.returncode}); see {output}")
    query = ["gputrace", "report", folder / "run", "--format=json"]
    report = None if gate is None else json.loads(subprocess.check_output(query))
    return Session(json.loads(outcomes.read_text()), seconds, report)


def environment(source: Path, folder: Path, simulate: bool) -> dict[str, str]:
    paths = [source / "src", source, Path(__file__).with_name("plugin")]
    for number, packages in enumerate(suites.packages(simulate)):
        # gputrace tells installed code from the user's by this name.
        paths.append(link := folder / f"packages-{number}" / "site-packages")
        link.parent.mkdir()
        link.symlink_to(packages)
    listed = filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")])
    own = {"PYTHONPATH": ":".join(listed), "HF_HOME": f"{folder}/hub", "TORCH_DEVICE": "cuda"}
    return OFFLINE | REPEATABLE | own | (simulated.variables(folder / "card") if simulate else {})


def wait_for_adopted() -> None:
    deadline = time.monotonic() + STRAGGLERS_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.1)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
