"""Compares a suite's two runs, and holds each difference against the recorded judgements."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

TRUE_LEAK = "true leak"
NOT_JUDGED = "NOT JUDGED"

Judgement = dict[str, Any]
"""An entry of judgements.json: docs/development/real-suites.md describes its fields."""


class Session(NamedTuple):
    """One run of a suite."""

    outcomes: dict[str, str]
    cpu_seconds: float
    report: Any = None
    """gputrace's JSON report, if the run had the gate."""

    def cuda_tests(self) -> set[str]:
        """The tests that allocated on a card."""
        return {test["id"] for test in self.report["tests"] if test["peak_bytes"]}


class Entry(NamedTuple):
    """Something that the gate changed."""

    text: str
    is_accepted: bool


def owner_of(finding: Any) -> str:
    return str(finding["test"] or finding["fixture"] or "the session")


def covers(judgement: Judgement, finding: Any) -> bool:
    """One cause leaks from many lines, so a judgement names tests and a holder, and no site."""
    is_of_its_tests = re.search(judgement["tests"], owner_of(finding)) is not None
    return is_of_its_tests and judgement["holder"] in "\n".join(finding["held_by"])


def findings(
    suite: str, gated: Session, judgements: list[Judgement], strict: bool
) -> Iterator[Entry]:
    """The findings that fail, or that make the run incomplete, under their judgements."""
    rest = [it for it in gated.report["findings"] if it["fails"] or it["kind"] == "blind"]
    for judged in judgements:
        if judged["suite"] != suite or (judged["only_if_strict"] and not strict):
            continue
        group = [finding for finding in rest if covers(judged, finding)]
        rest = [finding for finding in rest if not covers(judged, finding)]
        sizes = Counter[str]()
        for finding in group:
            sizes[owner_of(finding)] += finding["bytes"]
        heading = judged["judgement"] if group else "judged, but not found in this run"
        lines = [f"{heading}: {judged['why']}", *(f"{n} bytes in {it}" for it, n in sizes.items())]
        yield Entry("\n    ".join(lines), not group or judged["judgement"] == TRUE_LEAK)
    for finding in rest:
        lines = [f"{NOT_JUDGED}: {finding['message']}", *finding["held_by"]]
        yield Entry("\n    ".join(lines), is_accepted=False)


def changed_outcomes(plain: Session, gated: Session) -> Iterator[Entry]:
    for test in sorted(plain.outcomes | gated.outcomes):
        before, after = (session.outcomes.get(test, "not run") for session in (plain, gated))
        if before != after:
            yield Entry(f"CHANGED: {test}: {before} without gputrace, {after} with the gate", False)


def summary(plain: Session, gated: Session) -> str:
    counts = Counter(gated.outcomes.get(test, "not run") for test in gated.cuda_tests())
    by_outcome = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    return (
        f"{len(gated.outcomes)} tests, of which {counts.total()} used CUDA ({by_outcome});"
        f" CPU time {plain.cpu_seconds:.0f} s without gputrace,"
        f" {gated.cpu_seconds:.0f} s with the gate"
    )


def cost(pairs: list[tuple[Session, Session]]) -> str:
    """Each pair is a suite's run without gputrace, and its run with the gate."""
    plain = sum(session.cpu_seconds for session, _ in pairs)
    added = sum(session.cpu_seconds for _, session in pairs) - plain
    tests = sum(len(session.outcomes) for _, session in pairs)
    return (
        f"The gate added {added:.1f} s to {plain:.1f} s of CPU time:"
        f" {added / plain:.1%}, or {added / tests * 1000:.1f} ms a test."
    )
