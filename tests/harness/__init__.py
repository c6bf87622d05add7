"""What the tests use to run the installed product as a user would."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests" / "programs"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# For suites: an object whose memory goes with its last reference.
TENSOR = """
        class Tensor:
            def __init__(self, size): self.address = alloc(size)
            def __del__(self): free(self.address)
"""
