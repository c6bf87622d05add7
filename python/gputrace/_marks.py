"""Boundaries for the log. Opaque pools are counted first, so that each change has its owner."""

from gputrace._pools import count_pools
from gputrace._shim import write

_NUMBERS_IN_A_MARK = 10_000


def mark(kind: str, /, **fields: object) -> None:
    count_pools()
    write(kind, **fields)


def mark_each(kind: str, field: str, numbers: set[int], /, **fields: object) -> None:
    """As many marks as it takes, since a record has a limit."""
    listed = sorted(numbers)
    for start in range(0, len(listed), _NUMBERS_IN_A_MARK):
        write(kind, **{field: listed[start : start + _NUMBERS_IN_A_MARK]}, **fields)
