"""The plugin's flags and markers."""

from argparse import Namespace

import pytest

ALLOW_LEAK = "gputrace_allow_leak"
MAX_PEAK = "gputrace_max_peak"
MARKERS = [
    f"{ALLOW_LEAK}(size=None, reason=''): the test may leave GPU memory, up to size if given.",
    f"{MAX_PEAK}(size): the test's own GPU allocations may not exceed size at any moment.",
]

_SWITCHES = {
    "fail": "fail each test that leaves GPU memory behind",
    "table": "print each test's GPU memory before it, at its peak and after its teardown",
    "reap": "after a test that leaks, end the processes that it left on the GPU",
    "follow-exec": "keep tracing children whose environment is cleared",
}
_VALUES = {
    "wait": ("SECONDS", "how long another process may take to release memory (default: 10)"),
    "baseline": ("FILE", "known leaks that do not fail, as `gputrace baseline` writes them"),
}


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("gputrace", "GPU memory tracing; each flag implies --gputrace")
    group.addoption("--gputrace", action="store_true", help="trace GPU memory, and report")
    for key, text in _SWITCHES.items():
        group.addoption(f"--gputrace-{key}", action="store_const", const="1", help=text)
    for key, (name, text) in _VALUES.items():
        group.addoption(f"--gputrace-{key}", metavar=name, help=text)


def flags(given: Namespace) -> dict[str, str]:
    """The settings that the command line names."""
    keys = [*_SWITCHES, *_VALUES]
    values = {key: getattr(given, f"gputrace_{key.replace('-', '_')}", None) for key in keys}
    return {key: value for key, value in values.items() if value is not None}


def wants_tracing(given: Namespace) -> bool:
    return bool(getattr(given, "gputrace", False) or flags(given))
