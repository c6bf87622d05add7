"""The shim's table of hooks, read from its source."""

import re

from harness import ROOT


def hooks():
    """For each call and version, and whether it is per-thread: how many parameters it has."""
    table = (ROOT / "shim" / "src" / "cuda" / "table.rs").read_text()
    return {
        (symbol.partition("_")[0], int(since), symbol.endswith("_ptsz")): parameters.count(":")
        for symbols, parameters in re.findall(r"((?:\w+ @ \d+,?\s+)+)fn\((.*?)\)", table, re.DOTALL)
        for symbol, since in re.findall(r"(\w+) @ (\d+)", symbols)
    }


def hooked_names():
    return {name for name, _, _ in hooks()}
