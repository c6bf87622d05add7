"""Training steps of real models, for the dry run's tests on the simulator and on a card."""

import sys

from harness import PROGRAMS
from harness.lab import only

MODELS = ["llama", "bert", "resnet"]


def train(lab, model, simulate=None):
    flags = [f"--simulate={simulate}"] if simulate else []
    return lab.run(sys.executable, PROGRAMS / "train_model.py", model, flags=flags)


def peaks(run):
    """The most that PyTorch had allocated, and had reserved, by gputrace's report."""
    peak = only(run.succeeded().process().devices).pytorch_peak
    return peak.allocated_bytes, peak.reserved_bytes
