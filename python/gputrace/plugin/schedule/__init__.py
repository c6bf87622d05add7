"""`--gputrace-schedule` and `--gputrace-shard`. The binary decides, and this carries it out."""

import os
from argparse import Namespace
from pathlib import Path

import pytest

from gputrace._binary import GputraceError
from gputrace._collector import Collector
from gputrace.plugin.schedule.controller import Controller
from gputrace.plugin.schedule.shard import Shard
from gputrace.plugin.schedule.worker import Worker

_WORKER_FLAGS = ("-n", "--numprocesses")


def check_flags(given: Namespace, arguments: list[str]) -> None:
    """Call before pytest rejects an `-n` that no plugin has declared."""
    plan, shard = given.gputrace_schedule, given.gputrace_shard
    if shard is not None and plan is None:
        raise pytest.UsageError(
            "gputrace: --gputrace-shard splits the suite by a plan; add --gputrace-schedule=FILE"
        )
    wants_workers = shard is None or any(word.startswith(_WORKER_FLAGS) for word in arguments)
    if plan is not None and wants_workers and not hasattr(given, "numprocesses"):
        raise pytest.UsageError(
            "gputrace: --gputrace-schedule runs the tests through pytest-xdist, which is not "
            "loaded; install it with `pip install pytest-xdist`"
        )


def register_shard(config: pytest.Config) -> None:
    """It needs no tracing, so it also serves `--collect-only`."""
    if config.option.gputrace_schedule is not None:
        try:
            config.pluginmanager.register(Shard(config, _plan(config)))
        except GputraceError as cause:
            raise pytest.UsageError(f"gputrace: {cause}") from None


def has_workers(config: pytest.Config) -> bool:
    """Whether this is the controller of a scheduled run."""
    given = config.option
    is_parallel = getattr(given, "dist", "no") != "no" and bool(given.tx)
    return given.gputrace_schedule is not None and is_parallel and not given.collectonly


def refuse(config: pytest.Config, cause: str) -> None:
    if has_workers(config):
        raise pytest.UsageError(f"gputrace: --gputrace-schedule cannot work, since {cause}")


def register(config: pytest.Config, collector: Collector) -> None:
    if "gputrace_cards" in getattr(config, "workerinput", {}):
        config.pluginmanager.register(Worker(config, collector))
    elif has_workers(config):
        try:
            config.pluginmanager.register(Controller(config, _plan(config), collector))
        except GputraceError as cause:
            raise pytest.UsageError(f"gputrace: {cause}") from None


def _plan(config: pytest.Config) -> Path:
    """A name in `addopts` is meant from the project's root, wherever pytest is started."""
    named: str = os.path.expanduser(config.option.gputrace_schedule)
    here, at_root = config.invocation_params.dir / named, config.rootpath / named
    return at_root if at_root.exists() and not here.exists() else here
