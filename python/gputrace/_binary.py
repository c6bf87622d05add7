"""Finds and runs the `gputrace` binary that was installed with this package."""

import functools
import json
import os
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

# Taken now, since a test may patch the module.
_run = subprocess.run


class GputraceError(RuntimeError):
    """gputrace could not do what was asked. The message says why."""


@functools.cache
def binary() -> str:
    if named := os.environ.get("GPUTRACE_BINARY"):
        return named
    package = Path(__file__).parent
    installed = [
        Path(str(file.locate()))
        for distribution in metadata.distributions(name="gputrace", path=[str(package.parent)])
        for file in distribution.files or []
        if file.parts[-2:] == ("bin", "gputrace")
    ]
    # `pip install --target` moves the binary after it has recorded its place.
    for path in [*installed, package.parent / "bin" / "gputrace"]:
        if path.is_file():
            return str(path)
    raise GputraceError("the gputrace binary is missing; reinstall, or set GPUTRACE_BINARY")


def run(*arguments: str, given: str = "") -> bytes:
    """Runs a command with `given` as its input, and gives its output."""
    try:
        done = _run([binary(), *arguments], capture_output=True, input=given.encode())
    except OSError as cause:
        raise GputraceError(f"cannot run {binary()}: {cause}") from cause
    if done.returncode != 0:
        message = done.stderr.decode(errors="replace").strip().removeprefix("gputrace: ")
        raise GputraceError(message or f"{binary()} ended with status {done.returncode}")
    return done.stdout


def call(*arguments: str, given: str = "") -> dict[str, Any]:
    """Runs a command that prints one JSON object."""
    answer: dict[str, Any] = json.loads(run(*arguments, given=given))
    return answer


@functools.cache
def parse_size(size: int | str) -> int:
    return int(call("internal", "size", "--", str(size))["bytes"])


def library_path() -> Path:
    """The absolute path of libgputrace.so, for `LD_PRELOAD`."""
    return Path(call("lib", "--format", "json")["path"])
