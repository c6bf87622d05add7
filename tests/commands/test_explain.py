"""`gputrace explain`, as a user types it. tests/manual runs the pages' examples."""

import re

import pytest

from harness import ROOT

PAGES = sorted(set((ROOT / "docs/reasons").glob("*.md")) - {ROOT / "docs/reasons/README.md"})


def explain(lab, *words):
    return lab.gputrace("explain", *words).succeeded().out


def words_of(text):
    return re.findall(r"\w+", text)


def test_each_page_is_printed_with_all_of_its_words_and_its_code_as_it_is(lab):
    listed = explain(lab)
    assert len(PAGES) > 30
    for page in PAGES:
        text, printed = page.read_text(), explain(lab, page.stem)
        assert f"\n  {page.stem} " in listed
        for code in re.findall(r"^```.*\n((?s:.*?))^```$", text, flags=re.MULTILINE):
            assert re.sub(r"(?m)^(?=.)", "    ", code) in printed, page
        prose = re.sub(r"(?m)^```.*|^<!--.*|\]\(.*?\)", "", text)
        rest = iter(words_of(printed))
        assert all(word in rest for word in words_of(prose)), page


@pytest.mark.parametrize(
    ("typed", "beginning"),
    [
        (["outlived-scope"], "outlived-scope: a test left memory behind"),
        (["Outlived_Scope"], "outlived-scope: "),
        (["(too-much)."], "too-much: "),
        (["too", "much"], "too-much: "),
        (["wrong-gpu"], "wrong-card: "),
        (["PEAK"], "over-limit: "),
        (["OOM"], "oom: "),
        (["out", "of", "memory"], "oom: "),
        (["BLIND"], "blind: "),
        (["incomplete"], "blind: "),
        (["gap"], "blind: "),
        (["POOL-FULL"], "pool-full\n"),
        (["NOTE"], "A note is a leak or a growth that does not fail"),
        (["oom", "leak"], "leak: an earlier test left"),
        (["leak:traceback"], "traceback\n"),
    ],
)
def test_a_word_is_understood_however_it_is_spelt(lab, typed, beginning):
    assert explain(lab, *typed).startswith(beginning)


def test_a_word_with_two_meanings_gets_both_and_the_kind_comes_first(lab):
    _, kind, cause = re.split(r"(?m)^\(\d\) ", explain(lab, "LEAK"))
    assert re.search(r"outlived-scope +fails", kind)
    assert re.search(r"replaced +no failure", kind)
    assert cause == explain(lab, "oom", "leak")


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("outlive", "`outlive`. Did you mean `outlived-run` or `outlived-scope`? `gputrace"),
        ("fragmantation", "Did you mean `fragmentation`"),
        ("scope", "`outlived-scope`"),
        ("xyzzy", "`xyzzy`. `gputrace explain` lists them all"),
        ("", "no reason is named ``"),
        ("\x1b[2Jé", "`\\u{1b}[2Jé`"),
    ],
)
def test_an_unknown_word_is_an_error_with_the_near_names(lab, typed, said):
    run = lab.gputrace("explain", typed)
    assert (run.status, run.out) == (2, "")
    assert said in run.err


def test_the_commands_that_a_report_points_to_explain_its_entries(lab):
    run = lab.gputrace("check", ROOT / "tests/engines/recorded/vllm-leak/run.gtpack")
    pointers = re.findall(r"`gputrace explain ([^`]+)`", run.out + run.err)
    assert pointers, run
    for words in pointers:
        assert "\nThe fix\n" in explain(lab, *words.split())
