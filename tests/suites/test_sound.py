"""Sound tests of every awkward shape. The gate must pass them all."""

import multiprocessing
import os
import socket
import threading
import time
from unittest import mock

import pytest

from cu import GIB, KIB, MIB, Worker, alloc, call, free, make, start

TABLES = alloc(64 * MIB)


class Tensor:
    def __init__(self, size):
        self.address = alloc(size)

    def __del__(self):
        free(self.address)


@pytest.fixture(scope="session")
def weights():
    return Tensor(4 * GIB), alloc(GIB)


@pytest.fixture(scope="module", params=[1, 2])
def model(request):
    return {"layers": Tensor(request.param * GIB), "caches": []}


@pytest.fixture(scope="module")
def server():
    worker = Worker(linger=0.2)
    # It is still starting when the first test's call begins.
    worker.tell("time.sleep(0.05) or alloc(256 * MIB)")
    yield worker
    worker.let_go()


@pytest.fixture(scope="class")
def factory():
    made = []
    yield lambda size: made.append(Tensor(size))
    made.clear()


@pytest.fixture
def batch():
    return Tensor(512 * MIB)


@pytest.fixture
def daemon():
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=serve, args=[ready], daemon=True)
    process.start()
    assert ready.wait(60)
    yield process
    process.terminate()


def serve(ready):
    alloc(3 * GIB)
    ready.set()
    time.sleep(600)


def test_fixtures_return_their_memory(weights, model, batch):
    assert batch.address != model["layers"].address


def test_model_warms_up(model):
    model["caches"].append(Tensor(100 * MIB))
    assert len(model["caches"]) == 1


@pytest.mark.parametrize("request_number", range(5))
def test_server_warms_up_once(server, request_number):
    server.ask("globals().setdefault('cache', 0) or globals().update(cache=alloc(300 * MIB))")
    assert server.process.poll() is None


class TestFactory:
    def test_makes(self, factory):
        assert factory(20 * MIB) is None

    def test_makes_more(self, factory, batch):
        assert factory(30 * MIB) is None


def test_daemon_is_stopped_by_its_fixture(daemon):
    assert daemon.is_alive()


def test_engine_exits_slowly():
    engine = Worker(linger=0.5)
    assert engine.ask("alloc(20 * GIB)")
    engine.let_go()


def test_engine_is_killed_and_not_reaped():
    engine = Worker()
    assert engine.ask("alloc(20 * GIB)")
    os.kill(engine.pid, 9)


def test_cycle():
    tensor = Tensor(8 * MIB)
    tensor.owner = tensor
    assert tensor.address


def test_small_table():
    assert alloc(64 * KIB)


def test_pool_keeps_its_cache():
    start()
    assert call("cuMemFreeAsync", make("cuMemAllocAsync", 256 * MIB, 0), 0) is None


def test_thread():
    thread = threading.Thread(target=Tensor, args=[GIB])
    thread.start(), thread.join()
    assert not thread.is_alive()


@pytest.mark.xfail(strict=True)
def test_expected_failure():
    tensor = Tensor(GIB)
    del tensor
    raise AssertionError


def test_without_environment_or_network(monkeypatch, batch):
    monkeypatch.setattr(socket, "socket", None)
    with mock.patch.dict(os.environ, clear=True):
        assert Tensor(GIB).address
