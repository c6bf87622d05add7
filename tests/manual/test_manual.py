"""The manual shows what the product prints, and its links lead somewhere."""

import pytest

from harness import ROOT
from manual.examples import check_examples, has_examples
from manual.links import check_links
from manual.pages import every_page, needs_pytorch, steps_of


def case(page):
    marks = [pytest.mark.slow] if needs_pytorch(steps_of(page)) else []
    return pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in every_page() if has_examples(page)])
def test_a_page_shows_what_its_commands_print(page, tmp_path):
    problems = check_examples(page, tmp_path)
    assert not problems, "\n".join([*problems, "`scripts/check-docs --update` rewrites outputs"])


def test_every_link_leads_to_a_file_and_a_heading():
    problems = [problem for page in every_page() for problem in check_links(page)]
    assert not problems, "\n".join(problems)
