"""JUnit, Markdown, annotations and the JSON Schema."""

import json
import re
import shutil
from urllib.parse import unquote

import jsonschema
import pytest

from harness import GIB, ROOT, readers
from harness.installed import with_cu_installed
from harness.lab import NO_PLUGIN, PYTEST, only

SUITE = """
    kept = []
    @pytest.fixture(scope="module")
    def model(): kept.append(alloc(2 * GIB))
    def test_sound(model): free(alloc(3 * GIB))
    def test_twice():
        kept.append(alloc(GIB))
        kept.append(alloc(GIB // 2))
    def test_small(): kept.append(alloc(512))
"""
HOSTILE = "t.py::a|b\\|`c```<img src=x>&amp;]]>[l](u) @me $x$ 50%0A,\x1b[31m\r\n::error::x\uffff é"
SHOWN = HOSTILE.replace("\x1b", "\\u{1b}").replace("\r\n", "\\r\\n")
LINE = "kept.append(alloc(GIB))  # ``` </pre><script>x</script> ]]> %0A"


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


def written(lab, run, form, **options):
    return lab.gputrace("report", run.directory, "--format", form, **options).succeeded().out


def annotations(text):
    """By the grammar of GitHub's workflow commands."""
    found = [re.fullmatch(r"::(\w+) ([^:]*)::(.*)", line) for line in text.split("\n")[:-1]]
    pairs = [[part.split("=", 1) for part in match[2].split(",")] for match in found]
    return [
        {"level": match[1], "text": unquote(match[3])} | {k: unquote(v) for k, v in properties}
        for match, properties in zip(found, pairs, strict=True)
    ]


@pytest.fixture
def run(lab):
    return lab.plugin(SUITE, "--gputrace").succeeded()


@pytest.fixture
def hostile(lab):
    name = f"property(lambda item: {HOSTILE!r} + item.name[5:])"
    lab.write("conftest.py", f"import pytest\npytest.Function.nodeid = {name}")
    suite = f"kept = []\ndef test_(): {LINE}\ndef test_2(): kept.append(alloc(512))"
    return lab.bare_pytest(suite).succeeded()


def test_junit_has_one_failed_case_for_each_test_or_fixture_that_is_blamed(lab, run):
    lab.gputrace("report", run.directory, "-o", "junit.xml").succeeded()
    document, cases = readers.junit((lab.path / "junit.xml").read_text())
    assert (document.tests, document.failures, document.errors) == (4, 2, 0)
    failed = {name: only(case.result) for name, case in cases.items() if not case.is_passed}
    assert sorted(failed) == ["fixture model", "test_suite.py::test_twice"]
    twice = failed["test_suite.py::test_twice"]
    assert (twice.type, twice.message) == ("leak", run.report.findings[1].message)
    assert re.findall(r"allocated at test_suite.py:(\d+)", twice.text) == ["7", "8"]


def test_junit_does_not_pass_a_trace_with_gaps(lab):
    run = lab.bare_pytest("def test_killed(): alloc(GIB); os.kill(os.getpid(), 9)")
    document, cases = readers.junit(written(lab, run, "junit"))
    assert (document.failures, document.errors) == (0, 1)
    assert "did not finish" in only(cases["the trace is complete"].result).message
    assert cases["test_suite.py::test_killed"].is_skipped
    assert only(annotations(written(lab, run, "github")))["level"] == "warning"


def test_the_victims_of_a_leak_are_named_and_not_blamed(lab):
    shutil.copytree(ROOT / "examples" / "leaked_engine", lab.path, dirs_exist_ok=True)
    lab.cards(round(79.25 * GIB))
    run = lab.run(*PYTEST, *NO_PLUGIN, flags=["--wait=0.2"])
    document, cases = readers.junit(written(lab, run, "junit"))
    assert document.failures == 1
    assert "56.03 GiB" in only(cases["test_audio.py::test_smoke"].result).message
    victim = cases["test_compose.py::test_logits[0]"]
    assert (victim.is_passed, "OOM" in victim.system_out) == (True, True)
    assert only(annotations(written(lab, run, "github")))["file"] == "engine.py"
    readers.fits_schema(lab, run.report)


def test_markdown_opens_with_the_verdict_and_the_findings(lab, run):
    lab.gputrace("report", run.directory, "-o", "summary.md").succeeded()
    page = readers.markdown((lab.path / "summary.md").read_text())
    assert page[0].text.startswith("gputrace: 3 places to mend (3 tests")
    first = "".join(page[1].itertext())
    assert first.startswith("LEAK  2.00 GiB on GPU 0")
    assert "def model(): kept.append(alloc(2 * GIB))" in first
    rows = readers.rows(page)
    assert "512 B on GPU 0, left by test_suite.py::test_small" in dict(r[:2] for r in rows)["small"]
    assert ["test_suite.py::test_sound", "3.00 GiB", "0 B"] in rows


def test_markdown_stays_within_what_a_step_summary_takes(lab):
    test = "@pytest.mark.parametrize('n', ['x' * 8000])\ndef test_{}(n): alloc(2 * MIB)\n"
    suite = "".join(test.format(number) for number in range(150))
    run = lab.bare_pytest(suite)
    text = written(lab, run, "markdown")
    assert len(text.encode()) < 100_000
    assert "150 places to mend" in text
    assert "and 120 more" in text
    assert len(annotations(written(lab, run, "github"))) == 10


def test_an_annotation_is_on_the_leaking_line_wherever_the_checkout_is(lab, run):
    found = annotations(written(lab, run, "github"))
    places = [(note["level"], note["file"], note["line"]) for note in found]
    assert places == [("error", "test_suite.py", line) for line in "478"]
    assert found[1]["title"] == "gputrace: leak in test_suite.py::test_twice"
    assert found[1]["text"].splitlines()[0].startswith("LEAK  1.00 GiB on GPU 0")

    above = {"GITHUB_WORKSPACE": lab.path.parent}
    first = annotations(written(lab, run, "github", env=above))[0]
    assert first["file"] == f"{lab.path.name}/test_suite.py"
    elsewhere = lab.write("elsewhere/test_suite.py", "").parent
    assert annotations(written(lab, run, "github", cwd=elsewhere))[0]["file"] == "test_suite.py"
    (elsewhere / "test_suite.py").unlink()
    assert "file" not in annotations(written(lab, run, "github", cwd=elsewhere))[0]


def test_users_text_stays_text(lab, hostile):
    _, cases = readers.junit(written(lab, hostile, "junit"))
    assert LINE in only(cases[SHOWN.replace("\uffff", "\ufffd")].result).text

    page = readers.markdown(written(lab, hostile, "markdown"))
    ours = {"h2", "pre", "code", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}
    assert {element.tag for child in page for element in child.iter()} <= ours
    assert LINE in "".join(page[1].itertext())
    assert [SHOWN, "1.00 GiB", "1.00 GiB"] in readers.rows(page)

    note = only(annotations(written(lab, hostile, "github")))
    assert note["title"] == f"gputrace: leak in {SHOWN}"
    assert LINE in note["text"]

    folded = lab.gputrace("report", hostile.directory, "--format=folded", "--measure=leaked").out
    assert [line.split(";")[1] for line in folded.splitlines()] == [
        SHOWN.replace(";", ",") + ending for ending in ("2", "")
    ]
    sound = lab.bare_pytest("def test_(): pass")
    diff = ["diff", sound.directory, hostile.directory]
    assert SHOWN in only(line for line in lab.gputrace(*diff).out.split("\n") if "NEW" in line)
    page = readers.markdown(lab.gputrace(*diff, "--format=markdown").out)
    assert readers.rows(page)[1][:2] == ["NEW", f"{SHOWN}, at test_suite.py:3 in test_"]


def test_reports_fit_the_schema_and_others_do_not(lab, run):
    schema = json.loads(lab.gputrace("schema").succeeded().out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(run.report)
    assert validator.is_valid(run.report | {"from_a_later_release": 1})
    leak = run.report.findings[0]
    for wrong in [
        {"schema": 2},
        {"verdict": "fine"},
        {"findings": [leak | {"bytes": "2 GiB"}]},
        {"findings": [{key: value for key, value in leak.items() if key != "test"}]},
    ]:
        assert not validator.is_valid(run.report | wrong)
