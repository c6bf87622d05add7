"""Checks that a page's links lead to a file, and to a heading in it."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from manual.pages import tokens_of


def check_links(page: Path) -> list[str]:
    """Links to other sites are not followed."""
    problems = []
    for line, link in links_of(page):
        parts = urlsplit(link)
        if parts.scheme or parts.netloc:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        anchor = unquote(parts.fragment)
        if not target.exists():
            problems.append(f"{page}:{line}: the link to {link} leads to no file")
        elif anchor and target.suffix == ".md" and anchor not in _anchors(target):
            problems.append(f"{page}:{line}: the link to {link} leads to no heading")
    return problems


def links_of(page: Path) -> Iterator[tuple[int, str]]:
    """Each link and image, with the line at which its paragraph or row starts."""
    line = 0
    for block in tokens_of(page):
        line = block.map[0] + 1 if block.map else line
        for token in block.children or []:
            if token.type in ("link_open", "image"):
                yield line, str(token.attrGet("href") or token.attrGet("src") or "")


def _anchors(page: Path) -> set[str]:
    return {str(token.attrGet("id")) for token in tokens_of(page) if token.type == "heading_open"}
