"""A simulated card for a program that `gputrace run` does not start."""

import subprocess

from harness.lab import BINARY


def variables(folder, cards="80GiB"):
    """The environment of those cards and the runtime's stand-in, without the tracer."""
    run = [BINARY, "run", "--dir", folder, "--simulate", cards, "--"]
    listed = subprocess.run([*run, "env", "-0"], capture_output=True, text=True, check=True)
    given = dict(entry.partition("=")[::2] for entry in listed.stdout.split("\0"))
    kept = {name: given[name] for name in given if name.startswith(("GPUTRACE_SIM", "LD_LIB"))}
    return kept | {"LD_PRELOAD": f"{kept['LD_LIBRARY_PATH'].split(':')[0]}/libgputrace_runtime.so"}
