"""Waiting for room on the cards."""

from gputrace import _binary, _shim


class FreeMemoryTimeoutError(TimeoutError):
    """The memory did not come free in time. The message names who holds it."""


def wait_for_free(size: int | str, timeout: float = 60.0) -> None:
    """Returns once `size` is free on every card that `CUDA_VISIBLE_DEVICES` selects.

    It needs NVML, but not tracing. In a traced run, a time-out also names the test that started
    each holder.
    """
    run = [f"--run={_shim.DIRECTORY}"] if _shim.is_traced() else []
    wanted = str(_binary.parse_size(size))
    answer = _binary.call("internal", "wait-free", *run, "--", wanted, str(timeout))
    if answer["timed_out"]:
        raise FreeMemoryTimeoutError(answer["message"])
