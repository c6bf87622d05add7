"""A worker that takes 1 GiB, for multiprocessing's fork server or Open MPI to start."""

import multiprocessing
import os
import sys

from cu import GIB, alloc
from strays import note


def work(send, receive):
    note(os.getpid())
    alloc(GIB)
    send(os.getpid())
    receive()


def serve(pipe):
    work(pipe.send, pipe.recv)


class Forked:
    def __init__(self):
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("forkserver")
        self.process = context.Process(target=serve, args=[theirs], daemon=True)
        self.process.start()
        self.pid = self.pipe.recv()

    def stop(self):
        self.pipe.send(None)
        self.process.join()


class Spawned:
    def __init__(self):
        from mpi4py import MPI

        self.link = MPI.COMM_SELF.Spawn(sys.executable, [__file__])
        self.pid = self.link.recv()

    def stop(self):
        self.link.send(None, 0)
        self.link.Disconnect()


if __name__ == "__main__":
    from mpi4py import MPI

    link = MPI.Comm.Get_parent()
    work(lambda pid: link.send(pid, 0), link.recv)
    link.Disconnect()
