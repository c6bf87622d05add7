"""`pytest --gputrace-fail`. The harness checks each verdict against a later `gputrace check`."""

import pytest

from harness import GIB, MIB, ROOT, TENSOR
from harness.installed import with_cu_installed
from harness.lab import only

WORKERS = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])


@pytest.mark.driver
@WORKERS
def test_one_leak_fails_one_test_once(lab, workers):
    code = """
        def test_before(): free(alloc(GIB))
        def test_keeps(): alloc(8 * MIB)
        def test_abandons(): Worker().ask("alloc(64 * MIB)")
        def test_after(): free(alloc(MIB))
    """
    run = lab.gate(code, *workers)
    assert run.outcomes() == [("FAILED", "test_abandons"), ("FAILED", "test_keeps")]
    assert "2 failed, 2 passed in" in run.out
    leaks = [("test_abandons", 64 * MIB), ("test_keeps", 8 * MIB)]
    assert run.reasons() == [("outlived-scope", *leak) for leak in leaks]
    assert run.report.verdict == "findings"


@pytest.mark.parametrize(("workers", "release"), [([], 9), (["-n", "2"], 9), ([], 8), ([], 7)])
def test_a_suite_of_sound_tests_raises_no_alarm(lab, workers, release):
    lab.use_pytest(release)
    lab.script("alloc(5 * GIB); print(flush=True); sys.stdin.read()", "tenant.py")
    with lab.background("python3", "tenant.py"):
        run = lab.gate(None, ROOT / "tests" / "suites" / "test_sound.py", *workers, wait=10)
    run.succeeded()
    assert run.report.verdict == "clean"
    # What is listed of cycles and exits depends on when a collection or the scheduler comes.
    listed = {reason for reason, _, _ in run.reasons()} - {"cycle", "late", "slow-return"}
    assert listed == {"cache", "foreign", "small", "until-exit", "warm-up"}
    assert only(run.findings("foreign")).bytes == 5 * GIB + 512 * MIB


def test_without_the_gate_nothing_fails_and_no_test_sees_a_collection(lab):
    code = f"""{TENSOR}
        import gc
        gc.disable()
        def test_cycle():
            tensor = Tensor(8 * MIB)
            tensor.self = tensor
        def test_still_there(): assert books()["processes"][0]["cards"][0]["allocated_bytes"]
    """
    run = lab.plugin(code, "--gputrace").succeeded()
    assert run.reasons() == [("cycle", "test_cycle", 8 * MIB)]
    assert f"report: {run.directory}/report.html" in run.out
    assert "test_cycle" in (run.directory / "report.html").read_text()
    gated = lab.gate(code, "-k", "cycle").succeeded()
    assert gated.reasons() == [("cycle", "test_cycle", 8 * MIB)]


def test_the_gate_waits_for_a_slow_exit_and_only_for_what_would_fail(lab):
    """Waiting the whole wait out would run into the harness's limit."""
    code = """
        def test_slow_exit():
            engine = Worker(linger=0.5)
            engine.ask("alloc(70 * GIB)"), engine.let_go()
        def test_has_the_room(): free(alloc(70 * GIB))
        def test_small(): Worker().ask("alloc(KIB)")
    """
    run = lab.gate(code, wait=1000).succeeded()
    assert run.reasons() == [("late", "test_slow_exit", 70 * GIB), ("small", "test_small", 1024)]
    assert run.findings("late")[0].delay_seconds > 0


def test_small_leaks_and_bare_contexts_fail_once_they_are_a_habit(lab):
    run = lab.gate("""
        @pytest.mark.parametrize("round", range(3))
        def test_small(round): alloc(400 * KIB)
        @pytest.mark.parametrize("round", range(3))
        def test_context(round): Worker().ask("start()")
    """)
    assert run.outcomes() == [("FAILED", "test_context[2]"), ("FAILED", "test_small[2]")]


def test_an_abandoned_process_is_judged_with_its_cache(lab):
    run = lab.gate("""
        def test_engine():
            Worker().ask("start(), call('cuMemFreeAsync', make('cuMemAllocAsync', GIB, 0), 0)")
    """)
    assert run.reasons() == [("outlived-scope", "test_engine", GIB)]


def test_a_failed_tests_traceback_is_no_leak_but_its_engine_is(lab):
    code = f"""{TENSOR}
        @pytest.fixture
        def breaks():
            tensor = Tensor(2 * MIB)
            yield
            raise RuntimeError("in teardown")
        def test_fails():
            tensor = Tensor(8 * MIB)
            assert not tensor
        def test_teardown(breaks): pass
        @pytest.mark.timeout(2)
        def test_times_out(): Worker().ask("alloc(GIB)"), time.sleep(100)
        @pytest.mark.timeout(1)
        def test_wait_outlasts_its_timeout(): Worker().ask("alloc(2 * GIB)")
        def test_next(): pass
    """
    run = lab.gate(code, wait=1.5)
    assert run.reasons() == [
        ("outlived-scope", "test_times_out", GIB),
        ("outlived-scope", "test_wait_outlasts_its_timeout", 2 * GIB),
        ("traceback", "test_fails", 8 * MIB),
        ("traceback", "test_teardown", 2 * MIB),
    ]
    assert ("ERROR", "test_fails") not in run.outcomes()
    assert ("ERROR", "test_times_out") in run.outcomes()


def test_a_leak_on_one_attempt_fails_the_run_even_if_the_rerun_passes(lab):
    code = """
        attempts = []
        def test_flaky():
            attempts.append(1)
            if len(attempts) == 1: alloc(8 * MIB)
    """
    run = lab.gate(code, "--reruns=1")
    assert run.status == 1
    assert [(test.attempt, test.leaked_bytes) for test in run.report.tests] == [
        (1, 8 * MIB),
        (2, 0),
    ]


def test_a_forked_test_fails_only_for_what_outlives_its_process(lab):
    code = """
        def test_own(): alloc(GIB)
        def test_engine(): Worker(linger=2).ask("alloc(8 * MIB)")
        def test_crashes(): alloc(GIB), os.abort()
    """
    lab.use_pytest(8)
    run = lab.gate(code, "--forked")
    assert run.outcomes() == [("FAILED", "test_crashes"), ("FAILED", "test_engine")]
    assert run.reasons() == [("outlived-scope", "test_engine", 8 * MIB)]


def test_a_failure_with_many_places_stays_within_25_lines(lab):
    run = with_cu_installed(lab).gate("def test_many():\n" + "    alloc(MIB)\n" * 40)
    failure = run.out.partition("= FAILURES =")[2].partition("= gputrace =")[0]
    assert len(failure.splitlines()) <= 25
    assert "and 37.00 MiB at 37 more places" in failure


def test_with_no_driver_the_gate_passes_quietly(lab):
    lab.remove_driver()
    lab.write("test_plain.py", "def test_plain(): assert True")
    run = lab.gate(None, "--gputrace-table").succeeded()
    assert "gputrace: no GPU memory was used" in run.out
    assert (run.err, run.report.verdict, run.report.notes) == ("", "clean", [])
    assert len(run.out.splitlines()) <= 5


def test_a_test_has_exact_figures_for_four_ranks_on_four_cards(lab):
    lab.cards(*[80 * GIB] * 4)
    code = """
        @pytest.fixture(scope="module")
        def ranks():
            workers = [Worker(visible=rank) for rank in range(4)]
            for worker in workers: worker.ask("alloc(GIB)")
            yield workers
            for worker in workers: worker.stop()
        def test_starts(ranks): pass
        def test_accuracy(ranks):
            for number, rank in enumerate(ranks, 1):
                rank.ask(f"free(alloc({10 * number} * GIB)), alloc({number} * MIB)")
        def test_job_is_killed(ranks): os.kill(os.getpid(), 9)
    """
    run = lab.plugin(code, "--gputrace-table")
    context, total = 512 * MIB, 80 * GIB
    for number, card in enumerate(run.test("test_accuracy").devices, 1):
        allocated = [GIB, GIB + 10 * number * GIB, GIB + number * MIB]
        assert [card.before_bytes, card.peak_bytes, card.after_bytes] == allocated
        assert [card.card_before, card.card_peak, card.card_after] == [
            {
                "used_bytes": used + context,
                "free_bytes": total - used - context,
                "total_bytes": total,
            }
            for used in allocated
        ]
    assert number == 4
    table = [line.split() for line in run.out.partition("::test_accuracy\n")[2].splitlines()]
    assert " ".join(table[11]) == "GPU 3 peak 41.00 GiB 41.50 GiB 38.50 GiB 80.00 GiB"


def test_the_table_reaches_the_terminal_from_a_worker(lab):
    run = lab.plugin("def test_one(): free(alloc(GIB))", "--gputrace-table", "-n", "1").succeeded()
    assert "GPU 0 peak 1.00 GiB 1.50 GiB" in " ".join(run.out.split())


def test_letting_go_of_a_traceback_closes_no_generator_that_is_still_in_use(lab):
    run = lab.gate(f"""{TENSOR}
        def serve():
            while True:
                try: 1 / 0
                except ZeroDivisionError as error: yield error
        server = serve()
        @pytest.mark.xfail
        def test_fails():
            tensor = Tensor(8 * MIB)
            raise next(server)
        def test_server_lives(): next(server)
    """)
    assert run.succeeded().reasons() == [("traceback", "test_fails", 8 * MIB)]


@pytest.mark.parametrize("mode", ["plugin", "bare_pytest"])
@pytest.mark.parametrize("after", ["", "def test_next(): pass"], ids=["last", "followed"])
def test_without_the_gate_a_failed_test_is_blamed_only_for_what_its_traceback_lacks(
    lab, mode, after
):
    code = f"""{TENSOR}
        def test_fails():
            tensor = Tensor(8 * MIB)
            alloc(2 * MIB)
            assert not tensor
        {after}
    """
    # That plugin keeps each failure's traceback for good, which the library alone calls a leak.
    run = getattr(lab, mode)(code, "--gputrace" if mode == "plugin" else "-pno:rerunfailures")
    assert run.reasons() == [
        ("outlived-scope", "test_fails", 2 * MIB),
        ("traceback", "test_fails", 8 * MIB),
    ]


def test_a_huge_id_and_very_many_blocks_fit_in_the_log(lab):
    run = lab.gate("""
        @pytest.fixture(scope="module")
        def cache():
            yield (addresses := [])
            for address in addresses: free(address)
        @pytest.mark.parametrize("text", [0], ids=["x" * 600_000])
        def test_warms_up(cache, text): cache.extend(alloc(256) for _ in range(50_000))
        def test_last(cache): pass
    """)
    assert run.succeeded().report.verdict == "clean"
    assert (len(run.report.tests[0].id), run.report.tests[0].leaked_bytes) == (16_384, 256 * 50_000)


def test_a_block_at_the_address_of_one_that_it_freed_is_still_the_tests(lab):
    run = lab.gate("""
        old = alloc(8 * MIB)
        def test_idle(): pass
        def test_swaps():
            free(old)
            assert alloc(8 * MIB) == old
        def test_releases_but_stays_mapped():
            map_new(handle := create(4 * MIB), 4 * MIB), call("cuMemRelease", handle)
    """)
    assert [name for _, name in run.outcomes()] == ["test_releases_but_stays_mapped", "test_swaps"]
    assert len(run.findings("leak")) == 2
