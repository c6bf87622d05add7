"""The plugin's flags and markers."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any

import pytest

ALLOW_LEAK = "gputrace_allow_leak"
MAX_PEAK = "gputrace_max_peak"
MARKERS = [
    f"{ALLOW_LEAK}(size=None, reason=''): the test may leave GPU memory, up to size if given.",
    f"{MAX_PEAK}(size): the test's own GPU allocations may not exceed size at any moment.",
]

_GATES = {
    "fail": "fail each test that leaves GPU memory behind",
    "warn": "judge each test as --gputrace-fail does, and fail none; the later of the two wins",
}
_SWITCHES = {
    "table": "print each test's GPU memory before it, at its peak and after its teardown",
    "reap": "after a test that leaks, end the processes that it left on the GPU",
    "follow-exec": "keep tracing children whose environment is cleared",
}
_VALUES = {
    "wait": ("SECONDS", "how long another process may take to release memory (default: 10)"),
    "baseline": ("FILE", "known leaks that do not fail, as `gputrace baseline` writes them"),
}
# These two are not settings of the run: they choose which tests run, and when.
_SCHEDULING = {
    "schedule": ("FILE", "with -n N, share the GPUs by this plan from `gputrace plan`"),
    "shard": ("I/N", "run the I-th of N parts of the suite, which by that plan take equal times"),
}


class _ChooseGate(Action):
    """The later flag wins, so that the command line can overrule `addopts`."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: Any, **__: Any) -> None:
        vars(namespace).update({f"gputrace_{key}": None for key in _GATES} | {self.dest: "1"})


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("gputrace", "GPU memory tracing; each flag implies --gputrace")
    group.addoption("--gputrace", action="store_true", help="trace GPU memory, and report")
    for key, text in _GATES.items():
        group.addoption(f"--gputrace-{key}", action=_ChooseGate, nargs=0, help=text)
    for key, text in _SWITCHES.items():
        group.addoption(f"--gputrace-{key}", action="store_const", const="1", help=text)
    for key, (name, text) in (_VALUES | _SCHEDULING).items():
        group.addoption(f"--gputrace-{key}", metavar=name, help=text)


def flags(given: Namespace) -> dict[str, str]:
    """The settings that the command line names."""
    keys = [*_GATES, *_SWITCHES, *_VALUES]
    values = {key: getattr(given, f"gputrace_{key.replace('-', '_')}", None) for key in keys}
    return {key: value for key, value in values.items() if value is not None}


def wants_tracing(given: Namespace) -> bool:
    is_scheduled = getattr(given, "gputrace_schedule", None) is not None
    return bool(getattr(given, "gputrace", False) or flags(given) or is_scheduled)
