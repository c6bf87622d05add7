"""A scenario's run: gputrace's report of it, and what the engine itself said."""

import json
from pathlib import Path

from harness import engines
from harness.lab import Run, parse, short
from logs import summarize

RECORDED = Path(__file__).with_name("recorded")


def make(scenario, folder, **options):
    engines.run(scenario, folder, **options)
    log = summarize((folder / "output.txt").read_text(errors="replace"))
    (folder / "log.json").write_text(json.dumps(log, indent=1) + "\n")
    return folder


class Outcome(Run):
    def __init__(self, lab, folder):
        self.lab, self.directory = lab, folder / "run.gtpack"
        self.log = parse((folder / "log.json").read_text())

    def __repr__(self):
        return f"<{self.directory}: {self.log}>"

    def blamed(self):
        return {short(it.test) or it.fixture for it in self.report.findings if it.fails}

    def budget(self, *flags):
        return parse(self.lab.gputrace("budget", self.directory, "--format=json", *flags).out)
