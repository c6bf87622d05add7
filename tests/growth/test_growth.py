"""Places that keep growing outside any test, and programs that only look as if they did."""

import sys

import pytest

from harness import GIB, MIB, PROGRAMS, ROOT
from harness.lab import only, parse

LOOP = """
    history = []
    def step():
        free(alloc(MIB))
        history.append(alloc(8 * MIB))
    for _ in range({steps}):
        step()
"""


def traced(lab, code, *arguments, **options):
    return lab.run(sys.executable, lab.script(code), *arguments, **options)


def growth_in(run):
    return only(run.findings("growth"))


def test_a_loop_that_keeps_a_block_a_step_fails_with_its_line_its_holder_and_its_rate(lab):
    lab.cards(16 * GIB)
    run = traced(lab, LOOP.format(steps=40)).succeeded()
    found = growth_in(run)
    assert (found.reason, found.fails, found.bytes, found.allocations) == (
        "rising",
        True,
        320 * MIB,
        40,
    )
    assert [frame.line for frame in found.stack if frame.file == str(lab.path / "main.py")] == [
        5,
        7,
    ]
    assert found.held_by == ["kept by __main__.history[*], 40 allocations"]
    growth = found.growth
    assert (growth.steps, growth.bytes_per_step) == (40, 8 * MIB)
    assert (growth.curve[0].bytes, growth.curve[-1].bytes) == (8 * MIB, 320 * MIB)
    # Whether the context's 512 MiB counts depends on whether the card was sampled in time.
    room = growth.seconds_until_full * growth.bytes_per_second
    assert 16 * GIB - 833 * MIB < room < 16 * GIB - 319 * MIB
    assert "GROWTH 8.00 MiB a step, 320.00 MiB in 40 steps on GPU 0; at this rate" in run.err
    assert lab.gputrace("check", run.directory).status == 1


def test_the_library_alone_finds_it_without_a_holder(lab):
    found = growth_in(lab.python(LOOP.format(steps=40)))
    assert (found.fails, found.bytes, found.held_by) == (True, 320 * MIB, [])


def test_a_server_that_is_killed_has_its_requests_counted(lab):
    code = """
        import http.server, threading, urllib.request
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                free(alloc(MIB)), alloc(8 * MIB)
                self.send_response(200), self.end_headers()
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(20):
            direct.open(f"http://127.0.0.1:{server.server_port}/")
        os.kill(os.getpid(), 9)
    """
    found = growth_in(traced(lab, code))
    assert (found.fails, found.growth.steps, found.bytes) == (True, 20, 160 * MIB)
    assert any("gputrace why" in line for line in found.details)


PINNED = """
    pool = {}
    def questions():
        start()
        for number in range(30):
            pool["only"] = make("cuMemHostAlloc", MIB, 0)
"""


def test_pinned_buffers_whose_addresses_are_lost_grow_on_the_host(lab):
    found = growth_in(traced(lab, PINNED + "    questions()"))
    assert (found.fails, found.device, found.bytes) == (True, None, 30 * MIB)
    assert found.growth.seconds_until_full is None
    assert "of pinned host memory" in found.message
    assert found.held_by[0].startswith("no Python object has the address of 29 allocations")


def test_pinned_buffers_that_pile_up_in_a_test_fail_the_gate(lab):
    code = PINNED.replace("def questions", "def test_questions")
    code += "    def test_other(): [free(alloc(MIB)) for _ in range(50)]"
    suite = lab.script(code, "test_suite.py")
    run = lab.run(sys.executable, "-m", "pytest", "--gputrace-fail", suite)
    assert (run.status, growth_in(run).test) == (1, "test_suite.py::test_questions")


def test_two_lines_with_one_holder_are_one_finding_and_another_holder_is_another(lab):
    code = """
        pairs, others = [], []
        for _ in range(20):
            free(alloc(MIB))
            driver.cuMemAlloc_v2(byref(first := c_uint64()), c_uint64(8 * MIB))
            driver.cuMemAlloc_v2(byref(second := c_uint64()), c_uint64(4 * MIB))
            pairs.append((first, second))
            others.append(alloc(2 * MIB))
    """
    both, other = traced(lab, code).findings("growth")
    assert (both.growth.bytes_per_step, both.growth.steps, both.allocations) == (12 * MIB, 20, 40)
    assert [(part.bytes, part.site.line) for part in both.growth.places] == [
        (160 * MIB, 5),
        (80 * MIB, 6),
    ]
    assert (other.bytes, other.held_by) == (
        40 * MIB,
        ["kept by __main__.others[*], 20 allocations"],
    )


def test_a_leak_that_begins_late_has_only_its_own_steps(lab):
    code = """
        kept = []
        for step in range(1000):
            free(alloc(MIB))
            block = alloc(2 * MIB)
            kept.append(block) if step >= 970 else free(block)
    """
    assert growth_in(traced(lab, code)).growth.steps in (29, 30)


@pytest.mark.parametrize("name", ["'request'", "f'step {number}'"])
def test_repeated_spans_are_the_steps_and_yield_one_finding(lab, name):
    code = f"""
        import gputrace
        kept = []
        for number in range(5):
            with gputrace.span({name}):
                kept += [alloc(MIB) for _ in range(3)]
    """
    run = traced(lab, code)
    found = only(finding for finding in run.report.findings if finding.kind != "one-time")
    assert (found.kind, found.fails, found.bytes) == ("growth", True, 15 * MIB)
    assert (found.growth.steps, found.growth.bytes_per_step) == (5, 3 * MIB)


def test_one_of_several_numbered_cases_still_answers_for_its_leak(lab):
    code = """
        import gputrace
        for number in range(5):
            with gputrace.span(f"case {number}"):
                kept = alloc(8 * MIB) if number == 3 else free(alloc(MIB))
    """
    found = only(traced(lab, code).findings("leak"))
    assert (found.test, found.fails) == ("case 3", True)


def test_a_test_that_runs_out_has_its_growth_although_it_all_comes_back(lab):
    lab.cards(4 * GIB)
    code = """
        def test_long():
            kept = []
            try:
                while True:
                    free(alloc(MIB)), kept.append(alloc(128 * MIB))
            finally:
                [free(block) for block in kept]
        def test_probe():
            with pytest.raises(RuntimeError):
                test_long()
        def test_other():
            [free(alloc(MIB)) for _ in range(200)]
    """
    found = growth_in(lab.plugin(code, "--gputrace"))
    assert (found.test, found.fails) == ("test_suite.py::test_long", True)
    assert found.growth.steps == found.allocations >= 28
    assert found.growth.seconds_until_full == 0


def test_what_the_interpreter_frees_as_it_shuts_down_was_still_held(lab):
    code = """
        class Buffer:
            def __del__(self, free=driver.cuMemFree_v2):
                free(self.address)
        kept = [Buffer() for _ in range(20)]
        for buffer in kept:
            free(alloc(MIB))
            buffer.address = c_uint64(alloc(8 * MIB))
    """
    run = lab.python(code)
    assert (run.process().held_bytes, growth_in(run).fails) == (160 * MIB, True)


@pytest.mark.parametrize(("size", "reason"), [("1GiB", "allowed"), ("100MiB", "rising")])
def test_an_allow_entry_covers_growth_up_to_its_size(lab, size, reason):
    entry = f'holder = "history"\nsize = "{size}"\nreason = "a replay buffer"\n'
    lab.write("pyproject.toml", f"[[tool.gputrace.allow]]\n{entry}")
    found = growth_in(traced(lab, LOOP.format(steps=40)))
    assert (found.reason, found.fails) == (reason, reason == "rising")


def test_sound_programs_have_no_failing_finding(lab):
    run = lab.run(sys.executable, PROGRAMS / "sound_loops.py").succeeded()
    names = {pid: name for name, (pid, _) in run.said.items()}
    assert [status for _, status in run.said.values()] == [0] * 12
    assert [(names[it.pid], it.message) for it in run.report.findings if it.fails] == []
    assert {names[it.pid]: it.reason for it in run.findings("growth")} == {
        "buffers_made_up_front": "filling",
        "window_that_is_not_full_yet": "bounded",
        "results_of_one_epoch": "released",
        "results_that_are_joined": "gathered",
        "context_that_lengthens": "resized",
        "probe_for_free_memory": "released",
    }


def test_no_recorded_run_of_a_real_engine_has_growth(lab):
    packs = sorted((ROOT / "tests" / "engines" / "recorded").glob("*/run.gtpack"))
    report = parse(lab.gputrace("report", *packs, "--format=json").succeeded().out)
    assert len(report.runs) >= 20
    assert [found.message for found in report.findings if found.kind == "growth"] == []
