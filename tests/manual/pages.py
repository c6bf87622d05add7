"""The manual's pages, and the steps that their examples consist of."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.anchors import anchors_plugin

from harness import ROOT

MARKDOWN = MarkdownIt("commonmark").enable("table").use(anchors_plugin, max_level=6)
TITLE = re.compile(r'\btitle="([^"]+)"')
DIRECTIVE = re.compile(r"<!--\s*(gpus|setup):\s*(.*?)\s*-->", re.DOTALL)


class PageError(Exception):
    """A page's examples cannot be run as they are written."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class File:
    name: str
    text: str


@dataclass
class Gpus:
    sizes: str


@dataclass
class Command:
    line: int
    text: str
    # A `setup` comment shows no output, and must succeed.
    is_hidden: bool = False
    shown: list[str] = field(default_factory=list)
    # The index of the page's line at which `shown` starts, and what indents its block.
    start: int = 0
    indent: str = ""


Step = File | Gpus | Command


def every_page() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens_of(page: Path) -> list[Token]:
    return MARKDOWN.parse(page.read_text())


def steps_of(page: Path) -> list[Step]:
    lines = page.read_text().split("\n")
    steps: list[Step] = []
    files: dict[str, str] = {}
    for token in tokens_of(page):
        first = token.map[0] if token.map else 0
        language = token.info.partition(" ")[0]
        if token.type == "html_block":
            for name, value in DIRECTIVE.findall(token.content):
                steps.append(Gpus(value) if name == "gpus" else Command(first + 1, value, True))
        elif token.type == "fence" and (title := TITLE.search(token.info)):
            name, text = title[1], token.content
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise PageError(first + 1, f"{name} is outside the examples' folder")
            files[name] = _patched(files.get(name, ""), token) if language == "diff" else text
            steps.append(File(name, files[name]))
        elif token.type == "fence" and language == "console":
            steps.extend(_commands(token, indent=lines[first].partition(token.markup)[0]))
    return steps


def needs_pytorch(steps: list[Step]) -> bool:
    texts = (step.text for step in steps if not isinstance(step, Gpus))
    return any(re.search(r"\b(torch|torchrun|transformers)\b", text) for text in texts)


def _patched(text: str, diff: Token) -> str:
    """Each hunk replaces the one run of lines that it quotes. `@@` starts another hunk."""
    for hunk in filter(None, re.split(r"^@@.*\n", diff.content, flags=re.MULTILINE)):
        old, new = (
            "\n" + "".join(f"{line[1:]}\n" for line in hunk.splitlines() if line[:1] != sign)
            for sign in "+-"
        )
        if (count := f"\n{text}".count(old)) != 1:
            raise PageError(diff.map[0] + 1, f"the file has this diff's lines {count} times")
        text = f"\n{text}".replace(old, new)[1:]
    return text


def _commands(block: Token, indent: str) -> Iterator[Command]:
    command = None
    for number, line in enumerate(block.content.splitlines(), block.map[0] + 2):
        if command and command.text.endswith("\\"):
            command.text += f"\n{line}"
            command.start = number
        elif line.startswith("$ "):
            command = Command(number, line[2:], start=number, indent=indent)
            yield command
        elif command:
            command.shown.append(line)
        else:
            raise PageError(number, "a console block must start with `$ command`")
