"""The suite that the frozen runs traced. They hold its line numbers, so add only at its end."""

import pytest

from cu import MIB, Worker, alloc, free

kept = []


@pytest.fixture(scope="module")
def weights():
    address = alloc(64 * MIB)
    yield address
    free(address)


@pytest.fixture(scope="class")
def forgetful():
    return alloc(32 * MIB)


def test_is_sound(weights):
    free(alloc(128 * MIB))


def test_has_a_known_leak():
    alloc(4 * MIB)


@pytest.mark.parametrize("name", ["größe <1>"])
def test_leaks(name):
    alloc(8 * MIB)


class TestFixture:
    def test_uses_it(self, forgetful):
        pass


def test_keeps_a_tensor():
    import torch

    for _ in range(1000):
        torch.empty(MIB, dtype=torch.uint8, device="cuda")
    kept.append(torch.empty(16 * MIB, dtype=torch.uint8, device="cuda"))


def test_kills_its_engine():
    engine = Worker()
    engine.ask("alloc(256 * MIB)")
    engine.kill()


def test_abandons_its_engine():
    Worker().ask("alloc(5000 * MIB)")


def test_starves():
    alloc(4000 * MIB)
