"""A few driver calls, through NVIDIA's cuda-bindings."""

import functools
from typing import Any

from cuda.bindings import driver

GIB = 1 << 30
# The sizes in this suite are for such a card, and are scaled to the one at hand.
REFERENCE_CARD_GIB = 79.25


def check(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if len(values) == 1 else values


@functools.cache
def start() -> None:
    check(driver.cuInit(0))
    context = check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))
    check(driver.cuCtxSetCurrent(context))


def free_and_total() -> tuple[int, int]:
    start()
    free, total = check(driver.cuMemGetInfo())
    return free, total


def scaled(gibibytes: float) -> int:
    return round(gibibytes * (free_and_total()[1] / REFERENCE_CARD_GIB))
