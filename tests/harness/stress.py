"""The counts of the stress tests: a seeded share in CI, and all of them under scripts/stress."""

import os

IS_FULL = os.environ.get("STRESS") == "full"


def count(full, quick):
    return full if IS_FULL else quick
