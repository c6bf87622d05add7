"""Boundaries for the log. Opaque pools are counted first, so that each change has its owner."""

from gputrace._pools import count_pools
from gputrace._shim import write


def mark(kind: str, /, **fields: object) -> None:
    count_pools()
    write(kind, **fields)
