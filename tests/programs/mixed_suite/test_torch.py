"""PyTorch is imported only by the workers that run these.

They come last in a serial run, where PyTorch's cache would starve any test after them.
"""


def empty(units, unit):
    import torch

    return torch.empty(units * unit, dtype=torch.uint8, device="cuda")


def test_fills_the_cache(work, unit):
    tensor = empty(12, unit)
    work(1)
    del tensor


def test_grows_within_a_warm_cache(work, unit):
    """In a serial run it takes nothing from the driver. With an empty cache it takes 9 units."""
    for units in (4, 5):
        tensor = empty(units, unit)
        work(0.5)
        del tensor
