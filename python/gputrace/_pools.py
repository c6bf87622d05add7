"""Pools that the library cannot see into, and their own counts of the bytes in use."""

import sys
import warnings
from collections.abc import Callable

from gputrace._shim import has_driver, write

_counters: dict[str, tuple[Callable[[], int], int]] = {}
_written: dict[tuple[str, int], int] = {}


def declare_pool(
    name: str, path: str, in_use: Callable[[], int] | None = None, device: int = 0
) -> None:
    """Declares a pool of your own, so that its growth is `cached` and no test's leak.

    Its memory is whatever is allocated through a Python file or native library that has `path` in
    its path. `in_use` gives the bytes that it has handed out on `device`; tests in this process
    are then judged by that count.
    """
    if not path:
        raise ValueError("an empty path would make a pool of all memory")
    write("pool", name=name, path=path)
    if in_use is not None:
        _counters[name] = in_use, device


def has_counts() -> bool:
    return any(_written.values())


def count_pools() -> None:
    # Asking CuPy would start the driver, which a process that is about to fork must not do.
    if not (_counters or "cupy" in sys.modules) or not has_driver():
        return
    if hasattr(sys.modules.get("cupy"), "get_default_memory_pool"):
        _count("CuPy", _ask_cupy)
    for name, (in_use, device) in list(_counters.items()):
        _count(name, lambda: (device, in_use()))  # noqa: B023


def _ask_cupy() -> tuple[int, int]:
    cupy = sys.modules["cupy"]
    return cupy.cuda.runtime.getDevice(), cupy.get_default_memory_pool().used_bytes()


def _count(name: str, ask: Callable[[], tuple[int, int]]) -> None:
    try:
        device, used = map(int, ask())
        if used < 0:
            raise ValueError(f"{used} bytes")
    except Exception as cause:
        # A warning that the suite turns into an error would end the session from within a hook.
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            warnings.warn(f"gputrace cannot count the pool {name}: {cause!r}", RuntimeWarning, 1)
        return
    if _written.get((name, device), 0) != used:
        _written[name, device] = used
        write("count", pool=name, device=device, bytes=used)
