"""Other people's readers of the formats that gputrace writes."""

import importlib
import json
import sys

import html5lib
import jsonschema

from harness import outside


def library(name, requirement):
    """Imports it into the tests' own process."""
    folder = str(outside.from_pypi(requirement))
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def junit(text):
    """Its cases by name."""
    document = library("junitparser", "junitparser==5.*").JUnitXml.fromstring(text.encode())
    cases = [case for suite in document for case in suite]
    assert document.tests == len(cases) == len({case.name for case in cases})
    return document, {case.name: case for case in cases}


def markdown(text):
    """As GitHub's own parser reads it, with raw HTML let through."""
    cmark = library("cmarkgfm", "cmarkgfm==2025.*")
    html = cmark.github_flavored_markdown_to_html(text, options=cmark.Options.CMARK_OPT_UNSAFE)
    return html5lib.parseFragment(html, namespaceHTMLElements=False)


def rows(page):
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


def fits_schema(lab, data, subject="report"):
    jsonschema.validate(data, json.loads(lab.gputrace("schema", subject).succeeded().out))
