"""Notes the line that starts each program, so that a process that is left running has one.

`subprocess`, `multiprocessing` and `asyncio` all start a program with one of the functions below.
Those are private, since a program could tell a wrapper from a public built-in function.
An audit hook would need no wrapper, but it cannot be removed, slows every `id()`, and hears
nothing of `multiprocessing` before Python 3.14.
"""

import functools
import importlib
import subprocess
from collections.abc import Callable
from typing import Any

import pytest

from gputrace._shim import note_launch


def watch(config: pytest.Config) -> None:
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    for owner, name in [
        (importlib.import_module("_posixsubprocess"), "fork_exec"),
        # From Python 3.11, `subprocess` has its own name for that.
        (subprocess, "_fork_exec"),
        (subprocess.Popen, "_posix_spawn"),
    ]:
        if launcher := getattr(owner, name, None):
            patches.setattr(owner, name, _noting(launcher))


def _noting(launcher: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(launcher)
    def launch(*arguments: Any, **options: Any) -> object:
        __tracebackhide__ = True
        result = launcher(*arguments, **options)
        # The method leaves the pid in its object. Another plugin's mock may give anything.
        pid = getattr(arguments[0], "pid", None) if result is None and arguments else result
        if type(pid) is int:
            note_launch(pid)
        return result

    return launch
