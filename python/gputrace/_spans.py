"""Spans and leak checks, in or outside pytest."""

import contextlib
import warnings
from collections.abc import Iterator

from gputrace._collector import Collector
from gputrace._holders import verdict_with_holders
from gputrace._marks import mark
from gputrace._shim import is_traced
from gputrace._sweep import collect_garbage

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
    """Raises `LeakError` if the block leaves GPU memory behind, in any process of the run."""
    if not is_traced():
        yield
        warnings.warn(f"{name} was not checked: run it under gputrace", NotCheckedWarning, 3)
        return
    collector = Collector.shared()
    with _marked(name, checked=True):
        yield
        if collector.holding()["blocks"]:
            collect_garbage()
    verdict = verdict_with_holders(collector, table=False)
    if verdict is None:
        cause = collector.trouble or "it cannot read this process's log"
        warnings.warn(f"{name} was not checked by the collector: {cause}", NotCheckedWarning, 3)
    elif verdict.get("failure"):
        raise LeakError(verdict["failure"], verdict["bytes"])
