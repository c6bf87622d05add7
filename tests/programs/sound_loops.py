"""Programs whose memory rises for a while, and that have no leak."""

import collections
import functools
import random
import weakref

import each
import gputrace
from cu import GIB, MIB, OUT_OF_MEMORY, alloc, attempt, byref, c_uint64, free, start


class Buffer:
    def __init__(self, size):
        self.address = alloc(size)
        weakref.finalize(self, free, self.address).atexit = False


def work(steps=1):
    for _ in range(steps):
        free(alloc(4 * MIB))


def layers_and_then_steps():
    stack = []
    for _ in range(48):
        work()
        stack.append(alloc(64 * MIB))
    work(20)
    return stack


def load_weights_and_stop():
    return [(work(), alloc(64 * MIB)) for _ in range(300)]


def buffers_made_up_front():
    return [alloc(8 * MIB) for _ in range(300)]


def cache_that_evicts():
    table = functools.lru_cache(maxsize=32)(lambda key: Buffer(8 * MIB))
    for request in range(60):
        work()
        table(request)
    return table


def cache_of_few_keys():
    chance, table = random.Random(1), {}
    for _ in range(200):
        work()
        if (key := chance.randrange(64)) not in table:
            table[key] = alloc(8 * MIB)
    return table


def window_that_is_not_full_yet():
    window = collections.deque(maxlen=100)
    for _ in range(50):
        work()
        window.append(Buffer(8 * MIB))
    return window


def results_of_each_epoch():
    for length in (40, 40, 43):
        results = []
        for _ in range(length):
            work()
            results.append(Buffer(8 * MIB))
    return results


def results_of_one_epoch():
    results = [(work(), Buffer(8 * MIB)) for _ in range(40)]
    results.clear()


def results_that_are_joined():
    results = [(work(), alloc(8 * MIB)) for _ in range(40)]
    return results, alloc(40 * 8 * MIB)


def context_that_lengthens():
    for tokens in range(1, 60):
        work()
        context = Buffer(tokens * 2 * MIB)
    return context


def probe_for_free_memory():
    start()
    taken, address = [], c_uint64()
    while attempt("cuMemAlloc_v2", byref(address), 2 * GIB) != OUT_OF_MEMORY:
        taken.append(address.value)
        work()
    for block in taken:
        free(block)
    work(3)


def steps_that_warm_up():
    state = []
    for step in range(30):
        with gputrace.span("step"):
            work()
            if step < 10:
                state.append(alloc(16 * MIB))
    return state


PROGRAMS = [
    layers_and_then_steps,
    load_weights_and_stop,
    buffers_made_up_front,
    cache_that_evicts,
    cache_of_few_keys,
    window_that_is_not_full_yet,
    results_of_each_epoch,
    results_of_one_epoch,
    results_that_are_joined,
    context_that_lengthens,
    probe_for_free_memory,
    steps_that_warm_up,
]

if __name__ == "__main__":
    each.run(PROGRAMS)
