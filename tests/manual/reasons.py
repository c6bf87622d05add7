"""Proves that a page of docs/reasons causes its reason, and that its fix works.

Comparing outputs would not, since `--update` accepts whatever is printed.
"""

import json
import re
from pathlib import Path

from manual.pages import Command, PageError, Step
from manual.shell import Outcome

FIX = "## The fix"
REPORT = "gputrace report --format json"


def is_about_a_reason(page: Path) -> bool:
    return page.resolve().parent.name == "reasons" and page.name != "README.md"


def with_reports(page: Path, steps: list[Step]) -> list[Step]:
    """The steps, with a hidden report after the example's last command and after the fix's."""
    lines = page.read_text().split("\n")
    fix = lines.index(FIX) + 1 if FIX in lines else len(lines)
    shown = [step for step in steps if isinstance(step, Command) and not step.is_hidden]
    steps = list(steps)
    for part in [it for it in shown if it.line < fix], [it for it in shown if it.line > fix]:
        if not part:
            raise PageError(fix, f"the page needs a command before `{FIX}`, and one after it")
        recorded = re.findall(r"\S+\.gtpack", part[-1].text)
        report = Command(part[-1].line, " ".join([REPORT, *recorded]), is_hidden=True)
        steps.insert(steps.index(part[-1]) + 1, report)
    return steps


def check_reports(page: Path, outcomes: list[Outcome]) -> list[str]:
    reports = [it for it in outcomes if it.command.is_hidden and it.command.text.startswith(REPORT)]
    (_, caused), (verdict, remaining) = map(_judgement, reports)
    last = [it for it in outcomes if not it.command.is_hidden][-1]
    kind, reason = _kind_of(page), page.stem
    before, after = (f"{page}:{report.command.line}:" for report in reports)
    problems = []
    if (kind, reason) not in caused:
        found = ", ".join(sorted(map(" ".join, caused))) or "nothing"
        problems.append(f"{before} the example does not cause `{kind} {reason}`, but {found}")
    if (kind, reason) in remaining:
        problems.append(f"{after} the mended code still causes `{kind} {reason}`")
    elif verdict != "clean" or last.status:
        problems.append(f"{after} the mended run is `{verdict}`, and exits with {last.status}")
    return problems


def _judgement(report: Outcome) -> tuple[str, set[tuple[str, str]]]:
    data = json.loads("\n".join(report.printed))
    return data["verdict"], {(finding["kind"], finding["reason"]) for finding in data["findings"]}


def _kind_of(page: Path) -> str:
    """The kind under which the index links to the page. Two kinds can have a reason of one name."""
    index = page.with_name("README.md").read_text()
    above = index.partition(f"| [`{page.stem}`]({page.name})")[0]
    return re.findall(r"^## ([\w-]+):", above, flags=re.MULTILINE)[-1]
