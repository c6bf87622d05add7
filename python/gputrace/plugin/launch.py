"""Starts pytest again with the library preloaded. Loaded any later, it would see nothing."""

import os
import sys
from argparse import Namespace
from pathlib import Path

import pytest

from gputrace import _binary
from gputrace._collector import source_arguments
from gputrace.plugin import options, schedule

_TRIED = "GPUTRACE_RELAUNCHED"
_trouble = pytest.StashKey[str]()


def lacks_following(given: Namespace) -> bool:
    """The library reads that setting only as a program starts."""
    is_on = os.environ.get("GPUTRACE_FOLLOW_EXEC", "0").lower() in ("1", "true", "yes", "on")
    return "follow-exec" in options.flags(given) and not is_on


def start_again_traced(config: pytest.Config) -> None:
    """Returns only if that cannot be done."""
    program = Path(sys.argv[0])
    is_pytest = program.stem in ("pytest", "py") or program.parent.name == "pytest"
    if os.environ.get(_TRIED) == str(os.getpid()):
        config.stash[_trouble] = "this Python does not take LD_PRELOAD"
    elif "PYTEST_XDIST_WORKER" in os.environ and not is_pytest:
        config.stash[_trouble] = "this worker did not inherit LD_PRELOAD"
    elif not is_pytest or list(config.invocation_params.args) != sys.argv[1:]:
        config.stash[_trouble] = "pytest.main() cannot start its caller again"
    else:
        sources = source_arguments(config.rootpath, options.flags(config.known_args_namespace))
        try:
            variables = _binary.call("internal", "environment", *sources)
        except _binary.GputraceError as cause:
            raise pytest.UsageError(f"gputrace: {cause}") from None
        sys.stdout.flush()
        sys.stderr.flush()
        environment = {**os.environ, **variables, _TRIED: str(os.getpid())}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def refuse(config: pytest.Config) -> None:
    """A gate that sees nothing must not pass, nor may workers share cards blindly;
    a mere report may be done without.
    """
    cause = config.stash.get(_trouble, "the plugin was loaded too late to start pytest again")
    message = f"gputrace cannot trace this run: {cause}; use `gputrace run -- COMMAND`"
    if "fail" in options.flags(config.option) or schedule.has_workers(config):
        raise pytest.UsageError(message)
    print(message, file=sys.stderr)
