"""Spans and leak checks, in or outside pytest."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from gputrace._binary import GputraceError
from gputrace._collector import Collector
from gputrace._holders import verdict_with_holders
from gputrace._marks import mark
from gputrace._pools import count_pools
from gputrace._roots import Suspect
from gputrace._shim import is_traced
from gputrace._sweep import sweep

# As for a test's id: a record has a limit.
_MAX_NAME = 16_384


class LeakError(AssertionError):
    """GPU memory outlived a `no_leaks` block."""

    def __init__(self, message: str, leaked_bytes: int = 0) -> None:
        super().__init__(message)
        self.leaked_bytes = leaked_bytes


class NotCheckedWarning(RuntimeWarning):
    """A `no_leaks` block ran, and nothing could check it."""


@contextlib.contextmanager
def _marked(name: str, *, checked: bool) -> Iterator[None]:
    mark("begin", name=name[:_MAX_NAME], speaker="process", checked=checked)
    raised = True
    try:
        yield
        raised = False
    finally:
        mark("end", speaker="process", raised=raised)


@contextlib.contextmanager
def span(name: str) -> Iterator[None]:
    """Names a stretch of the program, with its own figures in the report.

    Outside any test it is judged as a test. Inside one, what it leaves is that test's.
    Spans nest, and belong to the whole process, not to a thread.
    """
    with _marked(name, checked=False):
        yield


@contextlib.contextmanager
def no_leaks(name: str = "no_leaks") -> Iterator[None]:
    """Raises `LeakError` if the block leaves GPU memory behind, in any process of the run.

    Raises `GputraceError` if the run has lost records, since a leak could then pass unseen.
    """
    if not is_traced():
        yield
        warnings.warn(f"{name} was not checked: run it under gputrace", NotCheckedWarning, 3)
        return
    collector = Collector.shared()
    with _marked(name, checked=True):
        yield
        count_pools()
        sweep(collector.holding)
    # The frame in between is contextlib's.
    suspect = Suspect(module=sys._getframe(2).f_globals.get("__name__"))
    verdict = verdict_with_holders(collector, suspect, table=False)
    if (verdict is None or verdict.get("has_losses")) and (losses := collector.losses()):
        raise GputraceError(f"{name} cannot be checked, since records are lost. {' '.join(losses)}")
    if verdict is None:
        cause = collector.trouble or "it cannot read this process's log"
        warnings.warn(f"{name} was not checked by the collector: {cause}", NotCheckedWarning, 3)
    elif verdict.get("failure"):
        raise LeakError(verdict["failure"], verdict["bytes"])
