"""A baseline lists places, and `diff` pairs them, whichever test gets there first."""

import json

import pytest

from harness import MIB, TENSOR
from harness.lab import only, parse

HEAD = f"""{TENSOR}
        import functools
        kept, other = [], []
        def mib(count): return Tensor(count * MIB)
        @functools.cache
        def table(size=4): return mib(size)
"""
CACHE = f"""{HEAD}
        def test_a(): table()
        def test_b(): table(), table(6)
        def test_c(): table()
"""


def write_baseline(lab, code, mode="gate"):
    run = getattr(lab, mode)(code)
    lab.gputrace("baseline", run.directory, "-o", "known.json").succeeded()
    lab.write("pyproject.toml", '[tool.gputrace]\nbaseline = "known.json"')
    return run


def failed(run):
    return [name for _, name in run.outcomes()]


def diff(lab, old, new):
    return parse(lab.gputrace("diff", old.directory, new.directory, "--format=json").out)


@pytest.mark.parametrize(
    ("mode", "arguments", "most"),
    [("gate", ["-k", "test_c"], 4), ("bare_pytest", ["-k", "test_b"], 10), ("gate", ["-n2"], 10)],
)
def test_a_cache_is_known_whichever_test_fills_it(lab, mode, arguments, most):
    old = write_baseline(lab, CACHE, mode)
    new = lab.gate(CACHE.replace("import functools", "import functools\n\n"), *arguments)
    assert {reason for reason, _, _ in new.succeeded().reasons()} == {"baseline"}
    found = diff(lab, old, new)
    assert (found.regressions, found.tests) == (0, [])
    if arguments != ["-n2"]:
        assert (only(found.leaks).old_bytes, found.leaks[0].new_bytes) == (10 * MIB, most * MIB)


def test_a_cached_function_is_one_place_through_whichever_functions_it_is_reached(lab):
    suite = f"""{HEAD}
        def encode(): return table()
        def decode(**size): return table(**size)
        def test_encodes(): encode()
        def test_decodes(): decode()
    """
    old = write_baseline(lab, suite)
    new = lab.gate(suite, "-k", "decodes").succeeded()
    assert diff(lab, old, new).regressions == 0
    assert failed(lab.gate(f"{suite}    def test_more(): decode(size=4)")) == ["test_more"]


def test_a_place_that_grows_past_its_baseline_fails_and_is_a_regression(lab):
    old = write_baseline(lab, CACHE)
    new = lab.gate(f"{CACHE}        def test_d(): table(size=4)\n        def test_e(): table()")
    assert failed(new) == ["test_d"]
    assert "lists 10.00 MiB at this place, and tests have now left 14.00 MiB there" in new.out
    leak = only(leak for leak in diff(lab, old, new).leaks if leak.is_regression)
    assert (leak.owner, leak.status) == ("test_suite.py::test_d", "new")


@pytest.mark.parametrize(
    ("mode", "sound", "leak"),
    [
        ("bare_pytest", "", "kept.append(mib(2))"),
        ("gate", "", "other.append(mib(8))"),
        ("bare_pytest", "def test_sound(): mib(1)", "kept.append(mib(8))"),
    ],
    ids=["by-size", "by-holder", "by-a-sound-caller"],
)
def test_a_new_leak_through_a_known_leaks_helper_fails_even_if_it_comes_first(
    lab, mode, sound, leak
):
    suite = f"{HEAD}        {{}}\n        def test_old(): kept.append(mib(8))\n        {sound}"
    old = write_baseline(lab, suite.format(""), mode)
    new = lab.gate(suite.format(f"def test_new(): {leak}"))
    assert failed(new) == ["test_new"]
    regressions = [leak.owner for leak in diff(lab, old, new).leaks if leak.is_regression]
    assert regressions == ["test_suite.py::test_new"]


def test_a_known_cache_excuses_neither_its_helper_nor_a_second_abandoned_engine(lab):
    write_baseline(lab, f"{CACHE}        def test_engine(): Worker().ask('alloc(8 * MIB)')")
    run = lab.gate(f"""{HEAD}
        def test_helper(): kept.append(mib(4))
        def test_other_engine(): Worker().ask('alloc(8 * MIB)')
    """)
    assert failed(run) == ["test_helper", "test_other_engine"]


def test_small_leaks_and_replaced_entries_are_known_in_any_order(lab):
    suite = f"""{HEAD}
        @functools.lru_cache(maxsize=1)
        def latest(size): return mib(size)
        @pytest.mark.parametrize("size", [8, 2][::STEP])
        def test_latest(size): latest(size)
        @pytest.mark.parametrize("round", range(4)[::STEP])
        def test_creeps(round): kept.append(Tensor(400 * KIB))
    """
    first = write_baseline(lab, suite.replace("STEP", "1"))
    assert failed(first) == ["test_creeps[2]", "test_creeps[3]", "test_latest[8]"]
    lab.gate(suite.replace("STEP", "-1")).succeeded()


def test_an_entry_with_no_place_or_a_renamed_one_still_excuses_its_own_test(lab):
    write_baseline(lab, CACHE)
    lab.gate(CACHE.replace("table", "lookup")).succeeded()
    baseline = json.loads((lab.path / "known.json").read_text())
    fields = ["owner", "file", "function", "bytes"]
    baseline["leaks"] = [{field: leak[field] for field in fields} for leak in baseline["leaks"]]
    lab.write("known.json", json.dumps(baseline))
    assert failed(lab.gate(CACHE, "-k", "test_c")) == ["test_c"]
