"""Runs a page's steps in one shell, as a reader with a GPU would."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, outside, simulated
from harness.lab import BINARY
from manual.pages import Command, File, Gpus, PageError, Step, needs_pytorch

PATIENCE = 900
PROJECT = "project"
# A command may name these as it would in a checkout.
FROM_CHECKOUT = re.compile(r"(?<![\w/.-])(?:tests/engines/recorded|examples)/[\w.-]+")
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "TMPDIR")
SIMULATOR = ("GPUTRACE_SIM_DIR", "GPUTRACE_SIM_CARDS", "LD_LIBRARY_PATH", "LD_PRELOAD")


@dataclass
class Outcome:
    command: Command
    printed: list[str]
    status: int


def run(steps: list[Step], scratch: Path) -> list[Outcome]:
    """The commands run in `scratch / PROJECT`."""
    scratch = scratch.resolve()
    (scratch / PROJECT).mkdir()
    # pytest would otherwise look for its settings in the folders above.
    (scratch / PROJECT / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")
    steps = [Gpus("80GiB"), *steps]
    script = [_shell_code(step, scratch / str(n)) for n, step in enumerate(steps)]
    (scratch / "steps.sh").write_text("\n".join(script))
    packages = outside.from_pypi(*outside.TORCH["2.16"]) if needs_pytorch(steps) else None
    _run_script(scratch, _environment(packages))

    outcomes = []
    for n, step in enumerate(steps):
        if isinstance(step, Command):
            output, status = scratch / str(n), scratch / f"{n}.status"
            text = output.read_text(errors="replace") if output.exists() else ""
            if not status.exists():
                text += (scratch / "shell.txt").read_text()
                raise PageError(step.line, f"`{step.text}` did not finish:\n{text}")
            printed = _with_neutral_paths(text, scratch, packages).splitlines()
            outcomes.append(Outcome(step, printed, int(status.read_text())))
    return outcomes


def _shell_code(step: Step, file: Path) -> str:
    """`file` is the step's own, for what goes into the shell or comes out of it."""
    quoted = shlex.quote(str(file))
    if isinstance(step, File):
        file.write_text(step.text)
        return f"install -D -m 755 {quoted} {shlex.quote(step.name)}"
    if isinstance(step, Gpus):
        given = {} if step.sizes == "none" else simulated.variables(file, step.sizes)
        exports = [f"export {name}={shlex.quote(value)}" for name, value in given.items()]
        return "\n".join([f"unset {' '.join(SIMULATOR)}", *exports])
    copies = [
        f'(here=$PWD; cd "$CHECKOUT" && cp -rn --parents {path} "$here")'
        for path in FROM_CHECKOUT.findall(step.text)
        if (ROOT / path).exists()
    ]
    # The command sees the status of the one before it, for `echo $?`.
    command = f'(exit "${{status:-0}}"); {{ {step.text}\n}} >>{quoted} 2>&1'
    return "\n".join([*copies, f"{command}; status=$?; echo $status >{quoted}.status"])


def _environment(packages: Path | None) -> dict[str, str]:
    env = {name: os.environ[name] for name in INHERITED if name in os.environ}
    path = [Path(BINARY).parent, Path(sys.executable).parent, env["PATH"]]
    if packages:
        env["PYTHONPATH"] = str(packages)
        path.append(packages / "bin")
    return env | {
        "PATH": ":".join(map(str, path)),
        "CHECKOUT": str(ROOT),
        "COLUMNS": "100",
        "LANG": "C.UTF-8",
        # A file that is rewritten within a second would otherwise run as it was before.
        "PYTHONDONTWRITEBYTECODE": "1",
        # Both streams then come in the order that a terminal would show.
        "PYTHONUNBUFFERED": "1",
    }


def _run_script(scratch: Path, env: dict[str, str]) -> None:
    with (scratch / "shell.txt").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        command = ["bash", scratch / "steps.sh"]
        shell = subprocess.Popen(
            command, cwd=scratch / PROJECT, env=env, start_new_session=True, **streams
        )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(PATIENCE)
    finally:
        # The group is the shell's own, and has whatever the examples left running.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def _with_neutral_paths(text: str, scratch: Path, packages: Path | None) -> str:
    installed = "/home/me/venv/lib/python3/site-packages"
    for ours, theirs in [
        (scratch, "/home/me"),
        (packages, installed),
        (sysconfig.get_path("purelib"), installed),
        (sysconfig.get_path("stdlib"), "/usr/lib/python3"),
        (sys.prefix, "/home/me/venv"),
        (ROOT, "/home/me/gputrace"),
    ]:
        for spelling in [Path(ours).resolve(), Path(ours)] if ours else []:
            relative = os.path.relpath(spelling, scratch / PROJECT)
            if relative.startswith("../"):
                text = text.replace(relative, theirs)
            text = text.replace(str(spelling), theirs)
    return text
