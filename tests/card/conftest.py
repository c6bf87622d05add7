import pytest

from harness.lab import ON_CARD


@pytest.fixture(autouse=True)
def _card():
    if not ON_CARD:
        pytest.skip("needs a card")
