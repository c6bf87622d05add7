"""What `gputrace run` adds to a PyTorch training loop: `python training.py [cuda|cpu]`.

A traced and an untraced process take turns, so that both meet the same clocks and neighbours.
Several such pairs run one after another, since two processes differ even when neither is traced.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path(__file__).with_name("programs") / "train.py"
PAIRS, TURNS = 3, 12
# The steps of a turn, for each model.
STEPS = {"cuda": {"large": 5, "small": 20}, "cpu": {"tiny": 5}}


@dataclass
class Cost:
    model: str
    untraced: float
    traced: float
    # The median over a pair's turns, for each pair.
    ratios: list[float]

    @property
    def percent(self) -> float:
        return (statistics.median(self.ratios) - 1) * 100

    def __str__(self) -> str:
        pairs = ", ".join(f"{ratio - 1:+.2%}" for ratio in self.ratios)
        return (
            f"{self.model} model: {self.untraced * 1000:.2f} ms a step untraced, "
            f"{self.traced * 1000:.2f} ms traced: {self.percent:+.2f}% (pairs: {pairs})"
        )


@contextlib.contextmanager
def trainer(command: list[str]) -> Iterator[Callable[[str, int], float]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:

        def turn(model: str, steps: int) -> float:
            assert process.stdin
            assert process.stdout
            print(model, steps, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                sys.exit(f"the training loop ended:\n{process.communicate()[1]}")
            return float(answer)

        yield turn
        process.communicate()


def take_turns(device: str, run: str) -> dict[str, list[list[float]]]:
    """For each model and turn, the seconds of an untraced and of a traced step."""
    plain = [sys.executable, str(PROGRAM), device]
    with (
        trainer(plain) as untraced,
        trainer(["gputrace", "run", "--dir", run, "--", *plain]) as traced,
    ):
        times: dict[str, list[list[float]]] = {}
        for model, steps in STEPS[device].items():
            for turn in range(-2, TURNS):
                order = 1 if turn % 2 else -1
                seconds = [train(model, steps) for train in (untraced, traced)[::order]][::order]
                times.setdefault(model, []).extend([seconds] if turn >= 0 else [])
    return times


def tensors_in(run: str) -> int:
    report = json.loads(subprocess.check_output(["gputrace", "report", run, "--format=json"]))
    sites = [site for process in report["processes"] for site in process["tensor_sites"]]
    return sum(site["total_allocations"] for site in sites)


def measure(device: str) -> list[Cost]:
    pairs = []
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as run:
            pairs.append(take_turns(device, run))
            if device == "cuda" and tensors_in(run) == 0:
                sys.exit("the traced loop's tensors were not recorded")

    def cost(model: str) -> Cost:
        turns = [turn for pair in pairs for turn in pair[model]]
        untraced, traced = map(statistics.median, zip(*turns, strict=True))
        ratios = [statistics.median(on / off for off, on in pair[model]) for pair in pairs]
        return Cost(model, untraced, traced, ratios)

    return [cost(model) for model in STEPS[device]]


if __name__ == "__main__":
    print(*measure(sys.argv[1] if sys.argv[1:] else "cuda"), sep="\n")
