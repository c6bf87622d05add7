"""Processes that outlive their parents, for the tests of orphans."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from cu import GIB, alloc


def note(pid):
    """The test ends whatever is noted here."""
    with open(os.environ["STRAYS"], "a") as notes:
        print(pid, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19], file=notes)
    return pid


def start(*arguments, **options):
    """This file as a program. Gives the process and the pid that it prints."""
    command = [sys.executable, __file__, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, **options)
    note(process.pid)
    return process, int(process.stdout.readline())


def holder(gibibytes=2, manner="plain", **options):
    return start("hold", gibibytes, manner, **options)[1]


def orphan(gibibytes=2, manner="plain", parent_ends="exit"):
    parent, pid = start("launch", gibibytes, manner, parent_ends)
    if parent_ends == "kill":
        # Until a collector has seen the child, it does not watch the parent.
        time.sleep(0.5)
        parent.kill()
    parent.wait()
    return pid


def heir(gibibytes=2, manner="plain", owner_ends="kill"):
    """Gives the pid of a dead owner, and that of the fork that it left."""
    owner, pid = start("fork", gibibytes, manner, owner_ends)
    if owner_ends == "kill":
        owner.kill()
    owner.wait()
    return owner.pid, pid


def take_memory(gibibytes):
    return alloc(int(float(gibibytes) * GIB))


def stay(manner):
    if manner == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getpid(), flush=True)
    time.sleep(0.3 if manner == "brief" else 300)
    os._exit(0)


def main(role, gibibytes, manner, ending="kill"):
    Path("/proc/self/comm").write_text("launcher" if role == "launch" else "stray")
    if role == "hold":
        take_memory(gibibytes)
        stay(manner)
    elif role == "launch":
        print(holder(gibibytes, manner, start_new_session=True), flush=True)
    else:
        take_memory(gibibytes)
        if os.fork() == 0:
            note(os.getpid())
            for descriptor in range(3, 256) if manner == "tidy" else ():
                with contextlib.suppress(OSError):
                    os.close(descriptor)
            stay(manner)
    if ending == "kill":
        time.sleep(300)


if __name__ == "__main__":
    main(*sys.argv[1:])
