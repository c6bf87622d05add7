"""`--gputrace-schedule` with plans that are written here, and may be wrong on purpose."""

from xml.etree import ElementTree

import pytest

from harness import GIB, outside
from harness.lab import BYSTANDER, only
from harness.scheduling import (
    PLAN,
    attempts,
    entry,
    overlap,
    plan_from,
    scheduled,
    share_a_card,
    two_cards,
    write_plan,
)


@pytest.fixture(autouse=True)
def _one_card(lab):
    lab.cards(24 * GIB)


def test_workers_see_every_card_and_a_two_card_test_gets_both(lab):
    two_cards(lab)
    suite = """
        from meeting import *
        def hold(own, other):
            address = alloc(20 * GIB); meet(own, other); free(address)
            assert make("cuDeviceGetCount") == 2
        def test_a(): hold("a", "b")
        def test_b(): hold("b", "a")
        def test_pair():
            start(1); other = alloc(15 * GIB); start(0); free(alloc(15 * GIB)); free(other)
        def test_chooses():
            child = Worker(visible=1); child.ask("alloc(15 * GIB)"); child.stop()
    """
    chooses = {"seconds": 1, "peak_mib": [0, 15872], "chooses_cards": True}
    sizes = {"test_a": entry(20, seconds=9), "test_b": entry(20, seconds=9)}
    write_plan(lab, **sizes, test_pair=entry(15, 15), test_chooses=chooses)
    run = scheduled(lab, suite, 2, "-v").succeeded()
    assert "gputrace: scheduling 2 workers on GPU 0 (24.00 GiB), GPU 1 (24.00 GiB)" in run.out
    pair, chooser = only(attempts(run, "test_pair")), only(attempts(run, "test_chooses"))
    assert [card.booked_bytes for card in pair.cards] == [15 * GIB] * 2
    assert (chooser.worker, only(chooser.cards).device) == (0, run.report.devices[1].uuid)
    # A test that ran on the second card has the same entry as if it had run on the first.
    again = plan_from(lab, run.directory).tests
    assert [again[f"test_suite.py::{name}"].peak_mib for name in sizes] == [[20 * 1024]] * 2


STARVING = """
    from meeting import *
    def test_greedy():
        address = alloc(20 * GIB); meet("taken", "refused"); free(address)
    def take():
        wait_for("taken")
        try: return alloc(8 * GIB)
        finally: reach("refused")
"""


def test_a_test_that_outgrows_its_entry_is_reported_and_its_victim_runs_again(lab):
    write_plan(lab, test_greedy=entry(2), test_victim=entry(8))
    suite = STARVING + "    def test_victim(): free(take())"
    run = scheduled(lab, suite, 2, "-x", "--gputrace-fail", "--junitxml=out.xml").succeeded()
    assert "2 passed" in run.out
    assert "test_greedy needed 20.00 GiB, and the plan says 2.00 GiB" in run.out
    assert (
        "again alone:\n  test_suite.py::test_victim, beside test_suite.py::test_greedy" in run.out
    )
    first, second = attempts(run, "test_victim")
    assert (first.was_starved, first.starved_by) == (True, ["test_suite.py::test_greedy"])
    assert (second.why, only(second.cards).is_alone) == ("starved", True)
    cases = ElementTree.parse(lab.path / "out.xml").iter("testcase")
    assert sorted((it.get("name"), len(it)) for it in cases) == [
        ("test_greedy", 0),
        ("test_victim", 0),
    ]
    tests = plan_from(lab, PLAN, run.directory).tests.values()
    assert [test.peak_mib for test in tests] == [[20 * 1024], [8 * 1024]]


def use_xdist(lab, release, pytest_release):
    lab.prepend("PYTHONPATH", outside.from_pypi(f"pytest-xdist=={release}"))
    lab.use_pytest(pytest_release)


@pytest.mark.parametrize(("release", "pytest_release"), [("3.2.0", 7), ("3.6.1", 8)])
def test_an_older_xdist_schedules_and_runs_a_victim_again(lab, release, pytest_release):
    use_xdist(lab, release, pytest_release)
    write_plan(lab, test_greedy=entry(2), test_victim=entry(8))
    run = scheduled(lab, STARVING + "    def test_victim(): free(take())", 2, "-v").succeeded()
    assert (f"xdist-{release}" in run.out, f"pytest-{pytest_release}." in run.out) == (True, True)
    assert [it.was_starved for it in attempts(run, "test_victim")] == [True, False]


def test_an_xdist_that_cannot_hand_a_test_back_is_a_usage_error(lab):
    use_xdist(lab, "3.1.0", 7)
    write_plan(lab)
    run = scheduled(lab, "def test_a(): pass", 2)
    assert run.status == pytest.ExitCode.USAGE_ERROR, run
    assert "needs pytest-xdist 3.2 or later, and 3.1.0 is installed" in run.err


def test_a_starved_session_fixture_is_set_up_afresh_and_a_true_failure_stands(lab):
    fixture = entry(8, scope="session", kept_mib=[8192])
    users = {f"test_{name}": entry(fixtures=["model"]) for name in ("passes", "fails")}
    write_plan(lab, {"model": fixture}, test_greedy=entry(2), **users)
    suite = """
    @pytest.fixture(scope="session")
    def model():
        address = take(); yield; free(address)
    def test_fails(model): alloc(30 * GIB)
    def test_passes(model): pass
    """
    run = scheduled(lab, STARVING + suite, 2)
    assert run.outcomes() == [("FAILED", "test_fails")]
    assert "1 failed, 2 passed" in run.out
    assert "This is its second run, with the GPUs to itself." in run.out


def test_a_stale_plan_works_and_a_test_that_fits_no_card_fails_at_once(lab):
    suite = """
        def hold(size): address = alloc(size * GIB); time.sleep(0.3); free(address)
        @pytest.fixture
        def never(): open("was set up", "w")
        def test_huge(never): pass
        @pytest.mark.skip
        def test_huge_but_skipped(): pass
        def test_new(): hold(22)
        def test_known(): hold(3)
        def test_pair(): start(1)
    """
    huge = {"test_huge": entry(30), "test_huge_but_skipped": entry(30)}
    write_plan(lab, **huge, test_known=entry(3), test_deleted=entry(9), test_pair=entry(1, 1))
    run = scheduled(lab, suite, 2)
    assert run.outcomes() == [("FAILED", "test_huge"), ("FAILED", "test_pair")]
    assert "2 failed, 2 passed, 1 skipped" in run.out
    assert (
        "needs 30.50 GiB of one GPU, with its fixtures and its context, and the GPU has 24.00 GiB"
        in run.out
    )
    assert not (lab.path / "was set up").exists()
    assert "The plan has this test on 2 GPUs, and this run sees 1." in run.out
    assert "each ran alone on its GPU:\n  test_suite.py::test_new\n" in run.out
    assert not any(share_a_card(only(attempts(run, "test_new")), it) for it in attempts(run))


LEAKING = """
    import strays
    def test_leaks():
        engine = Worker(linger=600); strays.note(engine.pid); engine.ask("alloc(12 * GIB)")
    def hold(): address = alloc(8 * GIB); time.sleep(0.3); free(address)
    def test_a(): hold()
    def test_b(): hold()
    def test_large(): free(alloc(16 * GIB))
"""


@pytest.mark.parametrize("reap", [[], ["--gputrace-reap"]])
def test_a_leak_shrinks_the_room_until_it_is_reaped(lab, reap):
    leaks = {"seconds": 100, "peak_mib": [23 * 1024]}
    write_plan(lab, test_leaks=leaks, test_a=entry(8), test_b=entry(8), test_large=entry(16))
    run = scheduled(lab, LEAKING, 2, "--gputrace-fail", "--gputrace-wait=0.5", *reap)
    large = only(attempts(run, "test_large"))
    if reap:
        assert (run.outcomes(), large.why) == ([("FAILED", "test_leaks")], None)
    else:
        assert run.outcomes() == [("FAILED", "test_large"), ("FAILED", "test_leaks")]
        assert not overlap(*attempts(run, "test_a"), *attempts(run, "test_b"))
        assert (large.why, only(run.findings("oom")).reason) == ("no-room", "leak")


def test_another_tenant_shrinks_the_room(lab):
    suite = """
        def hold(): address = alloc(11 * GIB); time.sleep(0.5); free(address)
        def test_a(): hold()
        def test_b(): hold()
    """
    write_plan(lab, test_a=entry(11), test_b=entry(11))
    with lab.background(*BYSTANDER):
        run = scheduled(lab, suite, 2).succeeded()
    assert not overlap(*attempts(run))


def test_a_crashed_workers_booking_is_released_and_its_other_tests_run(lab):
    suite = """
        def test_crashes(): alloc(20 * GIB); os._exit(1)
        def test_after(): free(alloc(20 * GIB))
        def test_elsewhere(): free(alloc(20 * GIB))
    """
    tied = {name: entry(20, fixtures=["f"]) for name in ("test_crashes", "test_after")}
    write_plan(lab, {"f": {"scope": "package", "seconds": 9}}, **tied, test_elsewhere=entry(20))
    run = scheduled(lab, suite, 1)
    assert (run.outcomes(), run.findings("oom")) == ([("FAILED", "test_crashes")], [])
    assert "1 failed, 2 passed" in run.out


def test_workers_whose_contexts_are_in_the_way_are_replaced(lab):
    lab.compile("slow_exit.c", "-shared")
    suite = """
        from meeting import *
        ctypes.CDLL("./slow_exit")
        if "PYTEST_XDIST_WORKER" in os.environ: start()
        def test_whole(): free(alloc(23 * GIB + 256 * MIB))
        def test_a(): meet("a", "b")
        def test_b(): meet("b", "a")
    """
    small = {f"test_{name}": entry(5, seconds=9) for name in "ab"}
    write_plan(lab, test_whole=entry(23.25, seconds=60), **small)
    run = scheduled(lab, suite, 2, "--gputrace-fail").succeeded()
    assert (run.findings("oom"), run.report.verdict) == ([], "clean")
    assert len([process for process in run.report.processes if process.devices]) == 3


def test_session_fixtures_last_between_tests_and_their_end_is_reported(lab):
    suite = """
        @pytest.fixture(scope="session")
        def shared():
            open("set-ups", "a").write("x")
            yield
            raise OSError("cannot close")
        @pytest.mark.parametrize("number", range(3))
        def test_uses(shared, number): pass
    """
    write_plan(lab, **{f"test_uses[{number}]": entry() for number in range(3)})
    run = scheduled(lab, suite, 1)
    assert (lab.path / "set-ups").read_text() == "x"
    assert (run.status, "3 passed, 1 error" in run.out, "cannot close" in run.out) == (
        1,
        True,
        True,
    )


def test_it_keeps_xdist_groups_and_works_with_reruns_and_no_card(lab):
    lab.env["CUDA_VISIBLE_DEVICES"] = ""
    suite = """
        from meeting import *
        @pytest.mark.xdist_group("db")
        @pytest.mark.parametrize("number", range(4))
        def test_tied(number): pass
        def test_crashes_once():
            if not has_reached("crash"): reach("crash"); os._exit(1)
    """
    tied = {f"test_tied[{number}]": entry(1, seconds=60) for number in range(4)}
    write_plan(lab, **tied, test_crashes_once=entry())
    run = scheduled(lab, suite, 2, "--dist=loadgroup", "--reruns=1", "-v").succeeded()
    assert "no GPU's memory can be read" in run.out
    assert "5 passed, 1 rerun" in run.out
    assert len({test.worker for test in attempts(run) if "tied" in test.id}) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-n2", "--gputrace-schedule=none.json"], "none.json is missing; `gputrace plan -o"),
        (["-n2", "--gputrace-schedule=pytest.ini"], "pytest.ini is damaged, or is not a plan"),
        (["-n2", "-pno:xdist", f"--gputrace-schedule={PLAN}"], "pip install pytest-xdist"),
        (["-n2", "--dist=each", f"--gputrace-schedule={PLAN}"], "leave out --dist=each"),
        (["--gputrace-shard=1/2"], "add --gputrace-schedule=FILE"),
        (["--gputrace-shard=0/2", f"--gputrace-schedule={PLAN}"], 'such as 2/4, and not "0/2"'),
    ],
)
def test_bad_input_is_a_usage_error(lab, arguments, cause):
    write_plan(lab)
    run = lab.plugin("def test_a(): pass", *arguments)
    assert (run.status, cause in run.err) == (pytest.ExitCode.USAGE_ERROR, True), run
