"""The figures that each engine prints about itself, and what became of a scenario."""

import re

from harness import GIB, MIB

# Each match is one engine, or one rank, in the order of their starts.
_KV = [
    (r"Extended KV cache to \d+ blocks \(([\d.]+) GiB", GIB),
    (r"K size: ([\d.]+) GB, V size", 2 * GIB),
    (r"CUDA\d KV buffer size = +([\d.]+) MiB", MIB),
    # The extensible cache prints this too, as its upper bound.
    (r"Available KV cache memory: (\d[\d.]*) GiB", GIB),
]
_WEIGHTS = [
    (r"Model loading took ([\d.]+) GiB", GIB),
    (r"Load weight end\..* mem usage=([\d.]+) GB", GIB),
    (r"CUDA\d model buffer size = +([\d.]+) MiB", MIB),
]


def _sizes(patterns, text):
    for pattern, unit in patterns:
        if found := re.findall(pattern, text):
            return sorted({round(float(figure) * unit) for figure in found})
    return []


def summarize(text):
    """What is kept of a scenario's output. Each list of sizes has no repeats, and rises."""
    live = text.partition("= gputrace =")[0]
    sections = re.split(r"^_+ (\S+) _+$", live, flags=re.M)
    explained = zip(sections[1::2], sections[2::2], strict=True)
    return {
        "kv": _sizes(_KV, text),
        "weights": _sizes(_WEIGHTS, text),
        "tests": {
            name: word for word, name in re.findall(r"^([A-Z]{5,6}) \S+?::(\S+)", text, re.M)
        },
        "sections": {
            test: found[1].strip()
            for test, section in explained
            if (found := re.search(r"^-+ gputrace -+$(.*?)(?=^[-=]{5}|\Z)", section, re.M | re.S))
        },
        "steps": re.findall(r"^(booted|served)$", text, re.M),
    }
