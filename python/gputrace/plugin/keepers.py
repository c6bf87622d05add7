"""Finds which of a test's blocks and processes a wider fixture or a traceback refers to.

It only reads the heap. The marks that it writes tell the ledger whose memory is whose.
"""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from gputrace import _tracebacks
from gputrace._heap import Search, undisturbed
from gputrace._marks import mark_each
from gputrace._objects import members_of
from gputrace._paths import steps
from gputrace._roots import users_modules
from gputrace.plugin.scopes import OpenFixture

# Within this many references of a fixture's value, any integer that equals a pid is that pid.
_NEARBY = 2000


class _Keepers(Search):
    """A search for what the collector's answer to `holding` lists."""

    def __init__(self, blocks: list[dict[str, Any]], pids: Iterable[int] = ()) -> None:
        self._pids = set(pids)
        self._began = 0
        tensors = {block["address"] for block in blocks if block["is_tensor"]}
        others = {block["address"] for block in blocks} - tensors
        super().__init__(tensors, others | self._pids)

    def reach(self, roots: Iterable[object]) -> set[int]:
        self._began = self.references
        return self.run(roots)

    def stands_for(self, number: int) -> bool:
        """A pid is a small number, so a vocabulary or a table of indices has it by chance."""
        if number not in self._pids or self.references - self._began < _NEARBY:
            return True
        return "pid" in "".join(steps(self.way_to(number)[-3:], is_namespace=False)).lower()


def mark_keepers(
    holding: dict[str, Any],
    fixtures: Iterable[OpenFixture],
    errors: list[BaseException],
) -> None:
    blocks = holding["blocks"]
    left = {block["address"] for block in blocks} | set(holding["pids"])
    if not left:
        return
    with undisturbed():
        search = _Keepers(blocks, holding["pids"])
        for _, key, value, owner in fixtures:
            kept = (search.reach([value, owner]) | _taken_natively(value, blocks)) & left
            mark_each("keep", "numbers", kept, key=key)
            if not (left := left - kept):
                return
        if errors:
            pinned = search.reach(_tracebacks.frames_of(errors)) & left
            elsewhere = _Keepers([block for block in blocks if block["address"] in pinned])
            pinned -= elsewhere.reach(users_modules().values())
            mark_each("traceback", "addresses", pinned)
            left -= pinned
        if search.is_cut_short:
            mark_each("unsearched", "numbers", left)


def _taken_natively(value: object, blocks: list[dict[str, Any]]) -> set[int]:
    """The blocks that native code took within one of the value's methods, and Python never saw."""
    members = (member for _, member in members_of(type(value)))
    codes = (member.__code__ for member in members if type(member) is FunctionType)
    methods = {(code.co_filename, code.co_name) for code in codes}
    return {block["address"] for block in blocks if tuple(block["caller"] or ()) in methods}
