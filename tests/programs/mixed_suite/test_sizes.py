import pytest

from cu import alloc, call, free, make, start


def cards():
    call("cuInit", 0)
    return make("cuDeviceGetCount")


@pytest.mark.parametrize(("units", "seconds"), [(20, 1.5), (16, 2), (14, 1), (13, 1.5), (10, 2)])
def test_large(hold, units, seconds):
    hold(units, seconds)


@pytest.mark.parametrize(("units", "seconds"), [(7, 1), (6, 2), (5, 1.5), (4, 1), (4, 3), (3, 2)])
def test_medium(hold, units, seconds):
    hold(units, seconds)


@pytest.mark.parametrize("number", range(12))
def test_small(hold, number):
    hold(0.25 * (1 + number % 6), 0.3 + 0.2 * (number % 5))


@pytest.mark.parametrize("number", range(6))
def test_no_gpu(work, number):
    work(0.4 + 0.3 * number)


@pytest.mark.skipif(cards() < 2, reason="needs two cards")
def test_two_cards(hold, unit):
    start(1)
    other = alloc(12 * unit)
    start(0)
    hold(12, 1)
    free(other)
