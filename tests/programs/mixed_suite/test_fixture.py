import pytest

from cu import alloc, free


@pytest.fixture(scope="module")
def model(unit):
    weights = alloc(6 * unit)
    yield weights
    free(weights)


@pytest.mark.parametrize("units", [2, 3, 1, 2.5])
def test_with_model(model, hold, units):
    hold(units, 0.7)
