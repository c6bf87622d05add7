"""What a check lets go of before it judges. The marks tell the ledger why each block went."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

from gputrace._marks import mark
from gputrace._shim import write
from gputrace._torch import collect_sent_tensors
from gputrace._tracebacks import let_go_of

_YOUNG, _ALL = 1, 2


@contextlib.contextmanager
def sweeping(cause: str, generation: int) -> Iterator[None]:
    """Collects garbage after the block, and books all that is freed meanwhile to `cause`."""
    write("sweep", cause=cause)
    try:
        yield
        gc.collect(generation)
        collect_sent_tensors()
    finally:
        mark("sweep", cause=None)


def collect_garbage(cause: str = "garbage") -> None:
    with sweeping(cause, _ALL):
        pass


def sweep(
    holding: Callable[[], dict[str, Any]], raised: list[BaseException] | None = None
) -> dict[str, Any]:
    """Collects no more than the open scope's memory calls for, and gives what it then holds.

    Collecting the young generations takes about a millisecond. With PyTorch imported, the whole
    heap takes hundreds. `raised` are reported exceptions, whose tracebacks may be let go of.
    """
    cause = "traceback" if raised else "garbage"
    collect_sent_tensors()
    held = holding()
    if held["blocks"]:
        with sweeping(cause, _YOUNG):
            if raised:
                let_go_of(raised)
        held = holding()
    if held["blocks"] and not held.get("is_covered"):
        collect_garbage(cause)
        held = holding()
    return held
