"""xdist's `Scheduling` protocol. It reports to the scheduler, and passes its orders to workers.

A slot is one of the N places of `-n N`. It keeps its cards when its worker is replaced.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import pytest

from gputrace.plugin.schedule.link import Link, Order

# xdist's `WorkerController`. xdist need not be installed for this module to load.
Node = Any


class GputraceScheduling:
    def __init__(self, config: pytest.Config, link: Link, specs: list[Any]) -> None:
        self.config, self._link, self._specs = config, link, specs
        self._session: Any = config.pluginmanager.getplugin("dsession")
        self.collection: list[str] | None = None
        self._ties: list[str | None] = []
        self._remaining = 0
        # Each node's tests that are not over, and how many of its order's are.
        self._pending: dict[Node, deque[int]] = {}
        self._ran: dict[Node, int] = {}
        self._collections: dict[Node, Sequence[str]] = {}
        self._ready: dict[int, Node] = {}
        self._orderly: set[Node] = set()
        self._vacant: dict[int, Node] = {}
        # xdist's loop takes each event from its queue, and calls `worker_` and the event's name.
        self._session.worker_gputrace_order = self._obey
        link.listen(lambda order: self._session.queue.put(("gputrace_order", {"order": order})))

    @property
    def nodes(self) -> list[Node]:
        return list(self._pending)

    @property
    def collection_is_completed(self) -> bool:
        return self.collection is not None or len(self._collections) >= len(self._specs)

    @property
    def tests_finished(self) -> bool:
        return self.collection is not None and self._remaining == 0

    @property
    def has_pending(self) -> bool:
        return self._remaining > 0

    def _slot(self, node: Node) -> int:
        return next(slot for slot, spec in enumerate(self._specs) if spec is node.gateway.spec)

    def add_node(self, node: Node) -> None:
        self._pending[node] = deque()

    def add_node_collection(
        self, node: Node, collection: Sequence[str], group_names: Sequence[str | None] | None = None
    ) -> None:
        self._collections[node] = collection
        self._ties = self._ties or _ties(self.config.option.dist, collection, group_names)

    def schedule(self) -> None:
        collections, self._collections = self._collections, {}
        if self.collection is None:
            self.collection = list(next(iter(collections.values())))
            self._remaining = len(self.collection)
            self._link.tell("collected", ids=self.collection, ties=self._ties)
        for node, collection in collections.items():
            if list(collection) != self.collection:
                return self._refuse(node, collection)
        self._ready |= {self._slot(node): node for node in collections}
        workers = [[self._slot(node), node.gateway._rinfo().pid] for node in collections]
        self._link.tell("ready", workers=workers)

    def _refuse(self, node: Node, collection: Sequence[str]) -> None:
        from xdist.report import report_collection_diff

        name = node.gateway.id
        text = report_collection_diff(self.collection or [], collection, "the first worker", name)
        self.config.hook.pytest_collectreport(report=pytest.CollectReport(name, "failed", text, []))
        self._remaining = 0

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        self._remaining = max(self._remaining - 1, 0)
        self._end_test(node)

    def remove_pending_tests_from_node(self, node: Node, indices: Sequence[int]) -> None:
        """A worker hands back a test that was starved."""
        self._link.tell("again", test=indices[0], was_starved=True)
        self._end_test(node)

    def _end_test(self, node: Node) -> None:
        self._pending[node].popleft()
        self._ran[node] += 1
        if not self._pending[node]:
            del self._ran[node]
            self._link.tell("done", worker=self._slot(node))

    def mark_test_pending(self, item: str) -> None:
        """A plugin wants another try of a test that crashed its worker."""
        assert self.collection is not None
        self._remaining += 1
        self._link.tell("again", test=self.collection.index(item), was_starved=False)

    def note_replacement(self, node: Node) -> None:
        if self.collection is not None:
            self._link.tell("starting", worker=self._slot(node), pid=node.gateway._rinfo().pid)

    def note_orderly_end(self, node: Node) -> None:
        self._orderly.add(node)

    def remove_node(self, node: Node) -> str | None:
        """Gives the test that it crashed in. xdist replaces a worker that crashed by itself."""
        pending, slot = self._pending.pop(node), self._slot(node)
        self._collections.pop(node, None)
        if self._ready.pop(slot, None) is not None:
            self._link.tell("gone", worker=slot, ran=self._ran.pop(node, 0) + bool(pending))
        if node in self._orderly and not (pending or self._session.shuttingdown):
            # Its process, and with it its contexts, would otherwise last until the session's end.
            node.ensure_teardown()
            self._vacant[slot] = node
            if len(self._vacant) == len(self._specs):
                # xdist gives up when it has no worker.
                self._fill(slot)
        if not pending or self.collection is None or node in self._orderly:
            return None
        self._remaining = max(self._remaining - 1, 0)
        return self.collection[pending[0]]

    def _fill(self, slot: int) -> None:
        if (former := self._vacant.pop(slot, None)) is not None:
            self._session._clone_node(former)

    def _obey(self, order: Order) -> None:
        if self._session.shuttingdown:
            return
        if order["order"] == "stop":
            self._session.shouldstop = f"gputrace's scheduler has ended: {order['cause']}"
        elif order["order"] == "start":
            self._fill(order["worker"])
        elif node := self._ready.get(order["worker"]):
            self._pass_on(node, order)

    def _pass_on(self, node: Node, order: Order) -> None:
        # The worker may have crashed since the order was given. The scheduler hears of that.
        if node.shutting_down or node.gateway._rinfo().pid != order["pid"]:
            return
        if order["order"] == "retire":
            node.shutdown()
            return
        try:
            node.sendcommand("gputrace_run", **order)
        except OSError:
            return
        self._pending[node].extend(test["index"] for test in order["tests"])
        self._ran[node] = 0


def _ties(dist: str, ids: Sequence[str], groups: Sequence[str | None] | None) -> list[str | None]:
    """What the tests that `--dist` keeps on one worker have in common."""
    if dist == "loadfile":
        return [test.partition("::")[0] for test in ids]
    if dist == "loadscope":
        return [test.partition("[")[0].rpartition("::")[0] for test in ids]
    if dist == "loadgroup" and groups is None:
        # Older releases of xdist add the group's name to the id.
        return [t.rpartition("@")[2] if t.rfind("@") > t.rfind("]") else None for t in ids]
    return list(groups or [])
