"""Random driver calls from several threads of several processes, with the books after each round.

Usage: random_calls.py SEED. A call may fail; the ledger has to follow the driver either way.
"""

import contextlib
import ctypes
import json
import multiprocessing
import os
import random
import subprocess
import sys
import threading
from multiprocessing import reduction

import cu
from cu import DEVICE, MIB, attempt, byref, c_uint64, call, make, words

ROUNDS, PROCESSES, THREADS, STEPS, CARDS = 5, 3, 3, 120, 2
PAGE = 2 * MIB


class Caller:
    """One thread. Each action returns the calls that undo it, which run later in any order."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.undoings = []
        self.offers = []

    def size(self):
        return self.random.choice([1, 4097, MIB, 7 * MIB + 3, 40 * MIB, 300 * MIB])

    def plain(self):
        address = cu.alloc(self.size())
        if self.random.random() < 0.3:
            self.offers.append(("ipc", cu.ipc_export(address)))
        return [lambda: attempt("cuMemFree_v2", address)]

    def other_linear(self):
        pitch, width = byref(c_uint64()), self.random.randint(1, 5000)
        name, *arguments, undo = self.random.choice([
            ("cuMemAllocManaged", self.size(), 1, "cuMemFree_v2"),
            ("cuMemAllocPitch_v2", pitch, width, 77, 4, "cuMemFree_v2"),
            ("cuMemHostAlloc", self.size(), 0, "cuMemFreeHost"),
            ("cuArray3DCreate_v2", cu.array_shape(width, 33), "cuArrayDestroy"),
            ("cuMipmappedArrayCreate", cu.array_shape(300, 70, 5), 4, "cuMipmappedArrayDestroy"),
        ])  # fmt: skip
        made = make(name, *arguments)
        return [lambda: attempt(undo, made)]

    def stream_ordered(self):
        suffix = self.random.choice(["", "_ptsz"])
        address = make(f"cuMemAllocAsync{suffix}", self.size(), 0)
        undo = self.random.choice([f"cuMemFreeAsync{suffix}", "cuMemFree_v2"])
        return [lambda: attempt(undo, address, 0), lambda: attempt("cuCtxSynchronize")]

    def own_pool(self):
        pool = make("cuMemPoolCreate", words(1, 0, DEVICE, self.device))
        # If another thread's synchronization shrank it as it was destroyed, nobody could ask.
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(2**64 - 1)))
        first, second = (make("cuMemAllocFromPoolAsync", self.size(), pool, 0) for _ in range(2))
        call("cuMemFreeAsync", first, 0)
        if self.random.random() < 0.5:
            call("cuMemPoolTrimTo", pool, self.size())
        return [
            lambda: attempt("cuMemFreeAsync", second, 0),
            lambda: attempt("cuMemPoolDestroy", pool),
        ]

    def virtual(self):
        size = self.random.randint(1, 20) * PAGE
        handle = cu.create(size, self.random.randrange(CARDS), shareable=True)
        undoings = [lambda: attempt("cuMemRelease", handle)]
        for address in [cu.map_new(handle, size) for _ in range(self.random.randrange(3))]:
            undoings.append(lambda address=address: attempt("cuMemUnmap", address, size))
            if self.random.random() < 0.5:
                assert make("cuMemRetainAllocationHandle", address) == handle
                undoings.append(undoings[0])
        if self.random.random() < 0.3:
            self.offers.append(("descriptor", cu.export(handle)))
        return undoings

    def multicast(self):
        group = make("cuMulticastCreate", words(1, 0, 4 * PAGE))
        call("cuMulticastAddDevice", group, self.device)
        handle = cu.create(2 * PAGE, self.device)
        call("cuMulticastBindMem", group, PAGE, handle, 0, 2 * PAGE, 0)
        if self.random.random() < 0.5:
            call("cuMulticastUnbind", group, self.device, PAGE, 2 * PAGE)
        return [lambda: attempt("cuMemRelease", handle), lambda: attempt("cuMemRelease", group)]

    def graph(self):
        stream, size, device = make("cuStreamCreate", 1), self.size(), self.device
        # Relaxed, so that other threads may go on.
        call("cuStreamBeginCapture_v2", stream, 2)
        call("cuMemFreeAsync", make("cuMemAllocAsync", MIB, stream), stream)
        address = make("cuMemAllocAsync", size, stream)
        call("cuStreamEndCapture", stream, byref(graph := c_uint64()))
        executable = make("cuGraphInstantiateWithFlags", graph.value, 1)
        for _ in range(self.random.randint(1, 2)):
            call("cuGraphLaunch", executable, stream)
        return [
            lambda: attempt("cuMemFree_v2", address),
            lambda: attempt("cuGraphExecDestroy", executable),
            lambda: attempt("cuDeviceGraphMemTrim", device),
        ]

    def context(self):
        context = make("cuCtxCreate_v2", 0, self.device)
        with contextlib.suppress(RuntimeError):
            cu.alloc(self.size()), make("cuMemAllocHost_v2", MIB), make("cuMemAllocAsync", MIB, 0)
        return [lambda: attempt("cuCtxDestroy_v2", context)]

    def take_up(self, kind, shared):
        cu.start(self.random.randrange(CARDS))
        with contextlib.suppress(RuntimeError):
            if kind == "ipc":
                address = cu.ipc_open(shared)
                self.undoings.append(lambda: attempt("cuIpcCloseMemHandle", address))
            else:
                handle = make("cuMemImportFromShareableHandle", shared, 1)
                self.undoings.append(lambda: attempt("cuMemRelease", handle))

    def run(self):
        actions = [self.plain, self.plain, self.other_linear, self.stream_ordered, self.own_pool]
        actions += [self.virtual, self.multicast, self.graph, self.context]
        for _ in range(STEPS):
            self.device = self.random.randrange(CARDS)
            cu.start(self.device)
            if self.undoings and self.random.random() < 0.55:
                self.undoings.pop(self.random.randrange(len(self.undoings)))()
            else:
                with contextlib.suppress(RuntimeError):
                    self.undoings += self.random.choice(actions)()


def serve(seed, pipe):
    callers = [Caller(f"{seed}-{number}") for number in range(THREADS)]
    while order := pipe.recv():
        if order == "run":
            threads = [threading.Thread(target=caller.run) for caller in callers]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            offers = [caller.offers.pop() for caller in callers for _ in list(caller.offers)]
            pipe.send(offers)
            for descriptor in (shared for kind, shared in offers if kind == "descriptor"):
                reduction.send_handle(pipe, descriptor, None), os.close(descriptor)
        elif order == "abuse":
            # Alone, since a stale address may be another thread's by now.
            for caller in callers:
                for undo in caller.undoings[:3] * 2:
                    undo()
                del caller.undoings[:3]
            if callers[0].random.random() < 0.3:
                call("cuDevicePrimaryCtxReset_v2", 0)
            for caller in callers:
                caller.undoings.clear()
        else:
            kind, shared = order
            shared = reduction.recv_handle(pipe) if kind == "descriptor" else shared
            callers[0].take_up(kind, shared)
            if kind == "descriptor":
                os.close(shared)
        pipe.send("done")


def launch(seed):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=serve, args=[seed, theirs], daemon=True
    )
    process.start(), theirs.close()
    return process, ours


def main(seed):
    chance, rounds = random.Random(seed), []
    workers = [launch(f"{seed}-{number}") for number in range(PROCESSES)]
    for number in range(ROUNDS):
        offers = []
        [pipe.send("run") for _, pipe in workers]
        for _, pipe in workers:
            for kind, shared in pipe.recv():
                offers.append(
                    (kind, reduction.recv_handle(pipe) if kind == "descriptor" else shared)
                )
            pipe.recv()
        for kind, shared in offers:
            _, pipe = chance.choice(workers)
            pipe.send((kind, shared))
            if kind == "descriptor":
                reduction.send_handle(pipe, shared, None), os.close(shared)
            pipe.recv()
        index = chance.randrange(PROCESSES)
        if number % 2:
            workers[index][0].kill(), workers[index][0].join()
            workers[index] = launch(f"{seed}-{number}-again")
        else:
            workers[index][1].send("abuse"), workers[index][1].recv()
        # Any mark looks which processes live.
        ctypes.CDLL(None).gputrace_mark(b'{"mark": "leave"}')
        report = json.loads(subprocess.check_output(["gputrace", "report", "--format=json"]))
        for process in report["processes"]:
            process.update(
                sites=[],
                pinned_host_sites=[],
                overheads=[],
                failed_calls=len(process["failed_calls"]),
            )
        rounds.append(
            {"books": cu.books(), "processes": report["processes"], "devices": report["devices"]}
        )
    cu.say(rounds=rounds)


if __name__ == "__main__":
    main(sys.argv[1])
