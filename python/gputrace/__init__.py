"""Names the test and the line that left GPU memory behind.

This package asks the collector and the `gputrace` binary, and holds no rule of its own.
"""

from gputrace._binary import GputraceError, library_path
from gputrace._pools import declare_pool
from gputrace._shim import is_traced
from gputrace._spans import LeakError, NotCheckedWarning, no_leaks, span
from gputrace._waiting import FreeMemoryTimeoutError, wait_for_free

__all__ = [
    "FreeMemoryTimeoutError",
    "GputraceError",
    "LeakError",
    "NotCheckedWarning",
    "declare_pool",
    "is_traced",
    "library_path",
    "no_leaks",
    "span",
    "wait_for_free",
]
