"""Gives a test that ran out of GPU memory a section that names the cause."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from gputrace._collector import Collector
from gputrace._marks import mark

# The collector takes a request of 64 KiB at most, and JSON may spend 12 bytes on a character.
_LINES = 12
_REACH = 200


class Victims:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._shown: str | None = None

    # Within the gate's wrapper, which ends the test.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if call.when == "setup":
            self._shown = None
        if not report.failed or call.excinfo is None:
            return
        outputs = [text for _, text in report.sections]
        if lines := _about_memory([*outputs, *_messages(call.excinfo.value)]):
            complaint = self._collector.ask("complaint", text="\n".join(lines))
            if complaint:
                mark("refused", **complaint)
        section = (self._collector.ask("victim") or {}).get("section")
        if section and section != self._shown:
            self._shown = section
            # Sections travel with a report from a worker. A teardown's is shown only by that name.
            title = "gputrace at teardown" if call.when == "teardown" else "gputrace"
            report.sections.append((title, section))


def _messages(raised: BaseException | None) -> list[str]:
    """Not the report's own text: that quotes source code, which may hold any message."""
    messages: dict[int, str] = {}
    while raised is not None and id(raised) not in messages:
        parts = [*raised.args, *(vars(raised).get(name) for name in ("stderr", "output"))]
        texts = [
            part.decode(errors="replace") if isinstance(part, bytes) else part for part in parts
        ]
        messages[id(raised)] = "\n".join(text for text in texts if isinstance(text, str))
        raised = raised.__cause__ or raised.__context__
    return list(messages.values())


def _about_memory(texts: list[str]) -> list[str]:
    """The last few lines that speak of memory, cut down to that part."""
    found: dict[str, None] = {}
    for text in reversed(texts):
        end = len(text)
        while len(found) < _LINES and (at := text.rfind(" memory", 0, end)) >= 0:
            end = max(text.rfind("\n", 0, at), at - _REACH, 0)
            line = text[end : at + _REACH].lstrip("\n").partition("\n")[0]
            found[line.encode(errors="replace").decode()] = None
    return list(found)
