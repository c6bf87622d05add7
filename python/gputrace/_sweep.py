"""What a check lets go of before it judges. The marks tell the ledger why each block went."""

import contextlib
import gc
from collections.abc import Iterator

from gputrace._marks import mark


@contextlib.contextmanager
def sweeping(cause: str) -> Iterator[None]:
    """Collects garbage after the block, and books all that is freed meanwhile to `cause`."""
    mark("sweep", cause=cause)
    try:
        yield
        gc.collect()
    finally:
        mark("sweep", cause=None)


def collect_garbage() -> None:
    with sweeping("garbage"):
        pass
