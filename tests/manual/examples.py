"""Checks or rewrites the outputs that a page shows."""

import difflib
from pathlib import Path

from manual import outputs, reasons, shell
from manual.pages import Command, PageError, steps_of

# The shell's codes for a command that it could not start.
NOT_STARTED = (126, 127)


def has_examples(page: Path) -> bool:
    return any(isinstance(step, Command) for step in steps_of(page))


def check_examples(page: Path, scratch: Path, update: bool = False) -> list[str]:
    """What is wrong with the page. With `update`, a wrong output is rewritten instead."""
    is_reason = reasons.is_about_a_reason(page)
    try:
        steps = reasons.with_reports(page, steps_of(page)) if is_reason else steps_of(page)
        outcomes = shell.run(steps, scratch) if has_examples(page) else []
    except PageError as error:
        return [f"{page}:{error.line}: {error}"]
    problems, changes = [], []
    for outcome in outcomes:
        command, printed = outcome.command, outcome.printed
        where = f"{page}:{command.line}: `{command.text}`"
        if outcome.status in NOT_STARTED or (command.is_hidden and outcome.status):
            problems.append("\n".join([f"{where} exited with {outcome.status}:", *printed]))
        elif not command.is_hidden and not outputs.matches(command.shown, printed):
            lines = outputs.updated(command.shown, printed)
            changes.append((command, lines))
            if not update:
                diff = difflib.unified_diff(command.shown, lines, "shown", "printed", lineterm="")
                problems.append("\n".join([f"{where} printed something else:", *diff]))
    if is_reason and not any(it.command.is_hidden and it.status for it in outcomes):
        problems += reasons.check_reports(page, outcomes)
    if update and changes and not problems:
        _rewrite(page, changes)
    return problems


def _rewrite(page: Path, changes: list[tuple[Command, list[str]]]) -> None:
    text = page.read_text().split("\n")
    for command, lines in reversed(changes):
        shown = slice(command.start, command.start + len(command.shown))
        text[shown] = [f"{command.indent}{line}".rstrip() for line in lines]
    page.write_text("\n".join(text))
