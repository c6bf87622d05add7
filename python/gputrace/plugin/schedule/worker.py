"""In an xdist worker: runs the tests that the scheduler orders, when it orders them.

xdist's own loop holds each test back until it has been sent the next one. The scheduler cannot
name that one yet: it depends on what has finished by then. So this loop takes its place.
"""

import contextlib
import os
import time
from queue import SimpleQueue
from typing import Any

import pytest

from gputrace._collector import Collector
from gputrace._marks import mark
from gputrace._objects import global_of
from gputrace._shim import has_driver, write
from gputrace._sweep import collect_garbage
from gputrace.plugin.schedule.link import Order
from gputrace.plugin.schedule.starvation import Starvation


class _Later(pytest.Item):
    """Stands for a next test that is not known yet. Only session fixtures stay open for it."""

    def runtest(self) -> None:
        raise NotImplementedError


class Worker:
    def __init__(self, config: pytest.Config, collector: Collector) -> None:
        plugins = config.pluginmanager.get_plugins()
        self._xdist: Any = next(it for it in plugins if type(it).__name__ == "WorkerInteractor")
        self._starvation = Starvation(collector, self._xdist)
        config.pluginmanager.register(self._starvation)
        self._orders: SimpleQueue[Order | None] = SimpleQueue()
        self._is_stopping = self._is_seated = False
        self._test: dict[str, Any] = {}

    def _receive(self, command: tuple[str, Order] | None) -> None:
        """Runs in execnet's thread. `None` means that the controller has gone."""
        if command is None or command[0] == "shutdown":
            self._is_stopping = True
            self._orders.put(None)
        elif command[0] == "gputrace_run":
            self._orders.put(command[1])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        _check_cards(session.config)
        self._xdist.channel.setcallback(self._receive, endmarker=None)
        later, last = _Later.from_parent(session, name="<later>"), None
        while not (session.shouldfail or session.shouldstop) and (order := self._orders.get()):
            following = [*(test["index"] for test in order["tests"][1:]), order["next"]]
            for test, index in zip(order["tests"], following, strict=True):
                if not (self._is_stopping or session.shouldfail or session.shouldstop):
                    last = session.items[test["index"]]
                    self._run(order, test, last, later if index is None else session.items[index])
        if last is not None:
            _end_fixtures(last)
        return True

    def _run(
        self, order: Order, test: dict[str, Any], item: pytest.Item, after: pytest.Item
    ) -> None:
        self._test, index, began = test, test["index"], time.perf_counter()
        self._xdist.item_index = index
        if not self._is_seated:
            self._is_seated = True
            write("seat", **order["seat"])
        write("booking", **test["booking"])
        with self._starvation.attempt(may_repeat=order["may_repeat"]):
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=after)
        # The test ends here, and not when the next one begins, which may be much later.
        mark("judge")
        _empty_caches()
        if self._starvation.was_starved:
            self._xdist.sendevent("unscheduled", indices=[index])
        else:
            seconds = time.perf_counter() - began
            self._xdist.sendevent("runtest_protocol_complete", item_index=index, duration=seconds)

    # After the skip markers, which come first, and before any fixture.
    def pytest_runtest_setup(self) -> None:
        if refusal := self._test.get("refusal"):
            pytest.fail(refusal, pytrace=False)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._test.get("refusal"):
            # pytest calls a failed set-up an error.
            vars(report)["gputrace_is_only_failure"] = True
        elif report.failed and (remark := self._test.pop("remark", None)):
            title = "gputrace at teardown" if report.when == "teardown" else "gputrace schedule"
            report.sections.append((title, remark))


def _check_cards(config: Any) -> None:
    given, now = config.workerinput["gputrace_cards"], os.environ.get("CUDA_VISIBLE_DEVICES")
    if now != given:
        message = (
            f"gputrace chooses each worker's GPUs, and the suite has set CUDA_VISIBLE_DEVICES to "
            f"{now!r} in one of them, so its tests may not be where they are booked"
        )
        config.issue_config_time_warning(pytest.PytestConfigWarning(message), stacklevel=2)


def _empty_caches() -> None:
    """What a test has freed goes back to the card, since its booking ends."""
    # An error that a kernel has left behind is the next test's to meet, as it would be without us.
    with contextlib.suppress(Exception):
        is_initialized = global_of("torch.cuda", "is_initialized")
        if has_driver() and is_initialized and is_initialized():
            global_of("torch.cuda", "empty_cache")()
    with contextlib.suppress(Exception):
        if has_driver() and (pool := global_of("cupy", "get_default_memory_pool")):
            pool().free_all_blocks()


def _end_fixtures(last: pytest.Item) -> None:
    """No test was known to be the worker's last, so the session's fixtures are still open."""
    state = last.session._setupstate
    call = pytest.CallInfo.from_call(lambda: state.teardown_exact(None), "teardown")
    if call.excinfo is not None:
        last.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(last, call))
    del call
    if has_driver():
        collect_garbage()
