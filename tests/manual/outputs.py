"""Compares what a page shows with what a command printed."""

import difflib
import functools
import re

ELISION = "..."
NUMBER = r"\d[\d,]*(?:\.\d+)?"
UNIT = r"(?:[nµm]?s|min|(?:second|minute|hour|day|week|month|year)s?)"
# Only what differs between two runs of one example, or between two machines.
MASKS = [
    (r"\b(pids?) \d+(?:(?:, | and )\d+\b(?![.]\d| [A-Za-z]*B\b))*", r"\1 PID"),
    (r"\b(gputrace why|[Pp]rocess|kill|pid=|\"pid\":) ?\d+\b", r"\1 PID"),
    (r"(?<=\w )\(\d+\)", "(PID)"),
    (r"^ *\d+(?=  +[`|A-Za-z])", "PID"),
    (r"\b\d{8}-\d{6}-\d+-[0-9a-f]{4}\b", "RUN"),
    (r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?", "DATE"),
    (r" \(\d+:\d\d:\d\d\)", ""),
    (rf"\b{NUMBER} (?:[KMGT]i)?B an? (?:second|minute|hour|day)\b", "RATE"),
    (rf"\b(?:(?:about|under|over|less than) )?(?:{NUMBER} ?|an? ){UNIT}\b", "TIME"),
    (r"\b0x[0-9a-f]{6,}\b", "ADDRESS"),
    (r"\bpython3\.\d+\b", "python3"),
    (r"^(platform linux|plugins:) .*", r"\1"),
    # pytest pads a line that has a time in it.
    (r"^=+ (.*TIME.*?) =+$", r"= \1 ="),
]

# What it costs to explain a line as new or as gone. A changed line costs at most 1.
ADDED, DROPPED = 0.02, 1.01
# A report's entry, from its heading to its fix.
ENTRY = re.compile(r"^( *[A-Z][A-Z-]+ .*\n)(?: +(?!\.\.\.$)\S.*\n)*? +fix: .*", re.MULTILINE)


@functools.cache
def masked(line: str) -> str:
    line = line.rstrip()
    for pattern, replacement in MASKS:
        line = re.sub(pattern, replacement, line)
    return line


def matches(shown: list[str], printed: list[str]) -> bool:
    parts = (
        r"(?:.*\n)*?" if _is_elision(line) else re.escape(masked(line)) + r"\n"
        for line in trimmed(shown)
    )
    text = "".join(f"{masked(line)}\n" for line in trimmed(printed))
    return re.fullmatch("".join(parts), text) is not None


def updated(shown: list[str], printed: list[str]) -> list[str]:
    """The printed lines, with an elision wherever the page had one."""
    gap = shown[len(shown) - _leading_blanks(shown[::-1]) :]
    # Lines that an entry has reordered would otherwise be sought in the next entry.
    shown = trimmed(ENTRY.sub(r"\1fix:", "\n".join(shown)).split("\n"))
    printed = trimmed(printed)
    # best[n] is the cheapest way to show the first n printed lines with the page's lines so far.
    best = [(ADDED * n, printed[:n]) for n in range(len(printed) + 1)]
    for line in shown:
        before, best = best, []
        for n, (cost, lines) in enumerate(before):
            if _is_elision(line):
                choices = [*best[-1:], (cost, [*lines, line])]
            else:
                choices = [(cost + DROPPED, lines)]
                if n:
                    new = printed[n - 1]
                    choices += [
                        (best[-1][0] + ADDED, [*best[-1][1], new]),
                        (before[n - 1][0] + _distance(line, new), [*before[n - 1][1], new]),
                    ]
            best.append(min(choices, key=lambda choice: choice[0]))
    return best[-1][1] + gap


def trimmed(lines: list[str]) -> list[str]:
    lines = [line.rstrip() for line in lines]
    return lines[_leading_blanks(lines) : len(lines) - _leading_blanks(lines[::-1])]


def _leading_blanks(lines: list[str]) -> int:
    return next((n for n, line in enumerate(lines) if line.strip()), len(lines))


def _is_elision(line: str) -> bool:
    return line.strip() == ELISION


def _distance(shown: str, printed: str) -> float:
    """A line's first words are enough to pick it, so an author need not write it out."""
    shown, printed = masked(shown).strip(), masked(printed).strip()
    if shown == printed:
        return 0.0
    if shown and printed.startswith(shown):
        return 0.01
    if (kind := shown.partition(" ")[0]).isupper() and printed.startswith(f"{kind} "):
        return (1 - difflib.SequenceMatcher(None, shown, printed).ratio()) / 4 + 0.01
    likeness = difflib.SequenceMatcher(None, shown.split(), printed.split()).ratio()
    return 1 - (likeness if likeness >= 0.4 else likeness / 100)
