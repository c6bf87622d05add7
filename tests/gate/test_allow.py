"""`[[tool.gputrace.allow]]`, and a table of settings that is misspelt or misplaced."""

import pytest

from harness import MIB, TENSOR

SUITE = f"""{TENSOR}
        import functools
        TABLES, TABLES_TOO = {{}}, []
        @functools.cache
        def load(name): return Tensor(4 * MIB)
        def indirectly(name): return load(name)
        def test_loads(): load("a")
        def test_loads_indirectly(): indirectly("b")
        def test_loads_too_many(): load("c")
        def test_table(): TABLES["a"] = Tensor(2 * MIB)
        def test_other_holder(): TABLES_TOO.append(Tensor(2 * MIB))
"""
ALLOW = """
    [[tool.gputrace.allow]]
    place = "test_*.py:load"
    size = "8 MiB"
    reason = "two vocabularies are loaded once"

    [[tool.gputrace.allow]]
    holder = "test_suite.TABLES"
    size = "1g"
    reason = "tables are shared"
"""


def test_a_place_or_a_holder_may_keep_memory_up_to_its_size_and_the_reason_is_shown(lab):
    lab.write("pyproject.toml", ALLOW)
    run = lab.gate(SUITE)
    assert run.outcomes() == [("FAILED", "test_loads_too_many"), ("FAILED", "test_other_holder")]
    limit = "allow 8.00 MiB for test_*.py:load (two vocabularies are loaded once)"
    assert f"{limit}, and that now holds 12.00 MiB" in run.out
    allowed = [leak for leak in run.findings("leak") if leak.reason == "allowed"]
    assert [(leak.bytes / MIB, leak.allowed_because) for leak in allowed] == [
        (4, "two vocabularies are loaded once"),
        (4, "two vocabularies are loaded once"),
        (2, "tables are shared"),
    ]
    (lab.path / "pyproject.toml").unlink()
    assert "the settings allow: tables are shared" in lab.gputrace("report", run.directory).out


REST = 'size = "1g", reason = "r"'


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('"a.py:f"', "must be a table such as"),
        (f"{{ {REST} }}", "needs a `place` or a `holder`"),
        ('{ place = "a.py", reason = "r" }', "needs a `size`"),
        ('{ place = "a.py", size = "1g", reason = " " }', "needs a `reason`"),
        ('{ place = "a.py", size = "lots", reason = "r" }', "is not a size"),
        ('{ place = "a.py", size = 64, reason = "r" }', "give it a unit"),
        (f'{{ holders = "a", {REST} }}', "did you mean `holder`"),
        (f'{{ place = ["a.py"], {REST} }}', "`place` must be one text"),
        (f'{{ place = "a.py:12", {REST} }}', "lines move; name the function"),
        (f'{{ place = "tables.load", {REST} }}', "neither a file nor FILE:FUNCTION"),
    ],
)
def test_a_bad_entry_is_an_error_that_names_it(lab, entry, words):
    lab.write("pyproject.toml", f'[tool.gputrace]\nallow = [{{ holder = "a", {REST} }}, {entry}]')
    run = lab.run("true")
    assert run.status == 2
    assert all(part in run.err for part in ["pyproject.toml", "entry 2", words]), run


@pytest.mark.parametrize(
    "heading",
    [
        "tool.GPUtrace",
        "Tool.gputrace",
        "tool.gpu-trace",
        "tool.gputarce",
        "tools.gputrace",
        "gputrace",
        '"tool.gputrace"',
        "tool.pytest.ini_options.gputrace",
    ],
)
def test_a_misspelt_or_misplaced_table_is_an_error(lab, heading):
    lab.write("pyproject.toml", f"[{heading}]\nmin_leak = '1g'")
    run = lab.run("true")
    assert (run.status, f"[{heading}] in {lab.path}/pyproject.toml" in run.err) == (2, True), run
    assert "write it as [tool.gputrace]" in run.err


def test_other_tools_tables_of_the_same_name_are_left_alone(lab):
    text = """
        [tool.uv.sources]
        gputrace = { path = "../gputrace" }
        [tool.hatch.envs.gputrace]
        dependencies = ["gputrace"]
    """
    lab.write("pyproject.toml", text)
    lab.run("true").succeeded()
