"""Finds which of a test's blocks and processes something else refers to. It only reads."""

import contextlib
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from gputrace._heap import Walk, address_in

SECONDS = 1.0


def referred_to(roots: Iterable[object], numbers: set[int]) -> set[int]:
    """Those of the addresses and pids that can be reached from the roots."""
    found = set[int]()
    # The heap is the program's, and may hold anything.
    with contextlib.suppress(Exception):
        for reached in Walk(SECONDS).reach(roots) if numbers else ():
            if (number := address_in(reached)) in numbers:
                found.add(number or 0)
                if found == numbers:
                    break
    return found


def taken_natively(value: object, blocks: list[dict[str, Any]]) -> set[int]:
    """The blocks that native code took within one of the value's methods, and Python never saw."""
    members = (member for base in type(value).__mro__ for member in vars(base).values())
    codes = (member.__code__ for member in members if type(member) is FunctionType)
    methods = {(code.co_filename, code.co_name) for code in codes}
    return {block["address"] for block in blocks if tuple(block["caller"] or ()) in methods}
