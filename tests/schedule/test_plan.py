"""`gputrace plan`: what it measures, what it prints, and its file."""

import json

import pytest

from harness import GIB
from harness.lab import NO_PLUGIN, PYTEST, parse
from harness.scheduling import PLAN, entry, measure, plan_from, two_cards, write_plan

SUITE = """
    @pytest.fixture(scope="module")
    def model():
        free(alloc(7 * GIB))
        weights = alloc(4 * GIB)
        time.sleep(0.3)
        yield
        free(weights)
    @pytest.fixture(scope="session")
    def server():
        server = Worker()
        server.ask("alloc(GIB)")
        yield
        server.stop()
    def test_with_model(model): free(alloc(2 * GIB))
    def test_without_model(): free(alloc(3 * GIB))
    def test_asks_late(request): request.getfixturevalue("server")
    def test_second_card():
        start(1); free(alloc(5 * GIB)); start(0)
    def test_child():
        child = Worker(); child.ask("alloc(6 * GIB)"); free(alloc(GIB)); child.stop()
    def test_chooses():
        child = Worker(visible=1); child.ask("alloc(2 * GIB)"); child.stop()
    def test_takes_what_is_free(): free(alloc(free_bytes() // 10 * 9))
    def test_only_looks(): free_bytes(); free(alloc(GIB))
    def test_no_gpu(): pass
    @pytest.mark.skip
    def test_skipped(): pass
    def test_fails(): assert alloc(GIB) is None
"""


def without_times(entries):
    return {
        key.removeprefix("test_suite.py::"): {k: v for k, v in it.items() if k != "seconds"}
        for key, it in entries.items()
    }


def test_it_has_what_each_test_and_fixture_needs_of_each_card(lab):
    two_cards(lab)
    run = lab.plugin(SUITE, "--gputrace", "--gputrace-wait=0.1")
    written = lab.gputrace("plan", run.directory, "-o", PLAN).succeeded()
    plan = parse((lab.path / PLAN).read_text())
    assert without_times(plan.fixtures) == {
        "model": {"scope": "module", "peak_mib": [7168], "kept_mib": [4096], "contexts": [0]},
        "server": {"scope": "session", "peak_mib": [1536], "kept_mib": [1536]},
    }
    tests = without_times(plan.tests)
    assert tests.pop("test_takes_what_is_free")["sizes_itself"]
    assert tests == {
        "test_with_model": {
            "peak_mib": [2048],
            "contexts": [0],
            "fixtures": ["test_suite.py::model"],
        },
        "test_without_model": {"peak_mib": [3072], "contexts": [0]},
        "test_asks_late": {"fixtures": ["server"]},
        "test_second_card": {"peak_mib": [0, 5120], "contexts": [1]},
        "test_child": {"peak_mib": [7680], "contexts": [0]},
        "test_chooses": {"peak_mib": [0, 2560], "chooses_cards": True},
        "test_only_looks": {"peak_mib": [1024], "contexts": [0]},
        "test_no_gpu": {},
        "test_skipped": {},
    }
    assert plan.fixtures["test_suite.py::model"].seconds >= 0.3
    assert plan.worker.context_mib == 512
    assert "left out 1 test that failed" in written.err
    assert "test_suite.py::test_fails" in written.err
    assert "fits the suite has 8.00 GiB. These tests decide that:" in written.out
    assert (
        "8.00 GiB  test_suite.py::test_child\n    7.50 GiB  test_suite.py::test_with_m"
        in written.out
    )
    assert "On 2 x 24.00 GiB with " in written.out


def test_cards_are_numbered_as_the_run_saw_them_even_without_the_plugin(lab):
    two_cards(lab)
    suite = """
        held = alloc(GIB)
        def test_child():
            child = Worker(); child.ask("alloc(2 * GIB)"); child.stop()
    """
    run = lab.run(
        *PYTEST,
        *NO_PLUGIN,
        lab.script(suite, "test_suite.py").name,
        env={"CUDA_VISIBLE_DEVICES": 1},
    )
    plan = plan_from(lab, run.succeeded().directory)
    assert without_times(plan.tests) == {"test_child": {"peak_mib": [2560]}}
    assert plan.worker.import_mib == [1536]


def test_runs_merge_by_the_larger_figure_and_replace_an_earlier_plans(lab):
    suite = """
        def test_varies(): free(alloc(int(os.environ["SIZE"]) * GIB))
        def test_other(): free(alloc(GIB))
    """
    large = lab.plugin(suite, "--gputrace", env={"SIZE": 5}).directory
    small = lab.plugin(suite, "--gputrace", "-kvaries", env={"SIZE": 2}).directory
    lab.gputrace("pack", small, "-o", "small.gtpack").succeeded()

    def peaks(*sources):
        return [test.peak_mib for test in plan_from(lab, *sources).tests.values()]

    assert peaks("small.gtpack", large) == peaks(large, small) == [[1024], [5120]]
    assert peaks(PLAN, small) == [[1024], [2048]]
    assert peaks(small) == [[2048]]


def test_a_plan_that_is_written_again_differs_only_where_the_suite_does(lab):
    measure(lab, "def test_b(): free(alloc(GIB))\ndef test_a(): free(alloc(GIB))")
    first = (lab.path / PLAN).read_text()
    plan = json.loads(first)
    for test in plan["tests"].values():
        test["seconds"] += 0.05
    (lab.path / PLAN).write_text(json.dumps(plan))
    assert plan_from(lab, next(lab.path.glob("run-*"))) == plan
    assert [line.split('"')[1] for line in first.splitlines() if "::" in line] == [
        "test_suite.py::test_a",
        "test_suite.py::test_b",
    ]


def test_it_gives_the_time_and_the_workers_for_other_cards(lab):
    tests = {f"test_{number}": entry(7, seconds=10) for number in range(12)}
    write_plan(lab, **tests, test_huge=entry(30))
    text = lab.gputrace("plan", PLAN, "--cards", "2x24GiB").succeeded().out
    assert "would fail at once:\n   30.50 GiB  test_suite.py::test_huge\n" in text
    assert "On 2 x 24.00 GiB with 6 workers, expect 20.5 s" in text
    assert "pytest -n 6 --gputrace-schedule=plan.json\n" in text
    figures = parse(lab.gputrace("plan", PLAN, "--cards=24GiB", "-n2", "--format=json").out)
    assert (figures.smallest_card_bytes, figures.serial_seconds) == (30.5 * GIB, 121.5)
    assert (figures.expected.workers, figures.expected.seconds) == (2, 60.5)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_as_windows_saves_it_gives_the_same(lab, encoding):
    path = write_plan(lab, **{"test_é": entry(3)})
    expected = lab.gputrace("plan", PLAN, "-o", "-").succeeded().out
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert lab.gputrace("plan", PLAN, "-o", "-").out == expected
    assert "test_é" in expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"gputrace_plan": 1', '"gputrace_plan": 2, "more": 0', "has plan version 2"),
        ('"gputrace_plan"', '"gputrace_baseline"', "is not a plan"),
        ('"tests": {', '"tests": {\n<<<<<<< HEAD', "at line 9"),
        ("peak_mib", "peak_mb", "unknown field `peak_mb`"),
        ("3072", "-1", "expected u32"),
        ('"seconds": 1', '"seconds": -1', '"test_suite.py::test_a" cannot take -1 seconds'),
        ('"seconds": 1', '"fixtures": ["gone"], "seconds": 1', 'uses "gone"'),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(lab, old, new, cause):
    path = write_plan(lab, test_a=entry(3))
    path.write_text(path.read_text().replace(old, new))
    run = lab.gputrace("plan", PLAN)
    assert (run.status, cause in run.err, PLAN in run.err) == (2, True, True), run


def test_a_run_with_no_tests_leaves_the_earlier_plan_alone(lab):
    before = write_plan(lab, test_a=entry(3)).read_text()
    run = lab.gputrace("plan", lab.python("alloc(GIB)").directory, "-o", PLAN)
    assert (run.status, "nothing to plan" in run.err) == (2, True)
    assert (lab.path / PLAN).read_text() == before


@pytest.mark.slow
def test_pytorchs_own_reading_before_it_empties_its_cache_is_not_sizing(lab):
    lab.use_torch()
    lab.cards(8 * GIB)
    suite = """
        import torch
        @pytest.mark.parametrize("size", [4, 5])
        def test_fixed(size): torch.empty(size * GIB, dtype=torch.uint8, device="cuda")
        def test_sized():
            torch.empty(torch.cuda.mem_get_info()[0], dtype=torch.uint8, device="cuda")
    """
    tests = measure(lab, suite).tests.values()
    assert [test.get("sizes_itself", False) for test in tests] == [False, False, True]
