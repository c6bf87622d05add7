"""Runs each of several programs in a fork of its own, so that they share their imports."""

import os
import sys

from cu import say

# What a program returns stays alive until its interpreter shuts down.
kept = []


def run(programs):
    for program in programs:
        if sys.argv[1:] and program.__name__ not in sys.argv[1:]:
            continue
        if (pid := os.fork()) == 0:
            kept.append(program())
            sys.exit()
        say(**{program.__name__: [pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]})
