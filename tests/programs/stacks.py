"""Allocates from many kinds of frame, each with its own size, and says what the interpreter saw."""

import asyncio
import sys
import threading

from cu import byref, c_uint64, driver, say, start

expected = {}


def here():
    frame, frames = sys._getframe(1), []
    while frame:
        frames.append([frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return frames


def take(size):
    start()
    expected[size] = (here(), driver.cuMemAlloc_v2(byref(c_uint64()), c_uint64(size)))[0]


def numbers():
    yield take(1)
    yield from (take(size) for size in [2])


async def coroutine():
    await asyncio.sleep(0)
    take(3)


class Größe:
    def __init__(self, size):
        if size:
            take(size)

    @property
    def 模型(self):  # noqa: N802
        return take(5)


def recurse(depth):
    return recurse(depth - 1) if depth else take(6)


def hot(last):
    # Enough rounds for the interpreter to specialise the call.
    for size in [0] * 200 + [last]:
        Größe(size)


list(numbers())
asyncio.run(coroutine())
hot(4)
_ = Größe(0).模型
recurse(300)
sorted([7], key=lambda size: take(size))
for number in range(20):
    # Each code object is freed before the next is made, so addresses come back.
    exec(compile("\n" * number + f"take({100 + number})", f"<𝔪ade {number}>", "exec"))
for number in range(4):
    source = "\n" * number + f"def run(): hot({200 + number})"
    exec(compile(source, "<thread>", "exec"), namespace := {"hot": hot})
    threading.Thread(target=namespace["run"]).start()
for thread in threading.enumerate()[1:]:
    thread.join()
say(stacks=expected)
