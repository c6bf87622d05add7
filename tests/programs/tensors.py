"""Tells the library of tensors as PyTorch's allocator does, many times faster than PyTorch can."""

import ctypes

from cu import MIB, alloc, free

tell = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
tell.argtypes = [ctypes.c_int64] * 4 + [ctypes.c_int16]
live = {}
free(alloc(MIB))


def make(size):
    address = max(live, default=0) + (1 << 40)
    live[address] = size
    tell(address, size, sum(live.values()), 0, 1)
    return address


def drop(address):
    tell(address, -live.pop(address), sum(live.values()), 0, 1)


def spike(size):
    drop(make(size))


def churn(count, most=0):
    """Small tensors, and in their midst one of `most` bytes."""
    for number in range(count):
        drop(make(512 + number % 7 * 512))
        if most and number == count // 2:
            spike(most)
