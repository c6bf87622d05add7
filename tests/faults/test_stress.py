"""Kills at random moments, damaged logs, and large numbers."""

import random
import shutil

import pytest

from harness import MIB
from harness.lab import only, parse
from harness.stress import count

KILLS_IN_A_RUN = 200


@pytest.mark.parametrize("seed", range(count(10_000, 200) // KILLS_IN_A_RUN))
def test_a_kill_loses_nothing_that_was_held_and_invents_nothing(lab, seed):
    run = lab.preloaded(lab.compile("kills.c", "-lcuda"), KILLS_IN_A_RUN, seed).succeeded()
    processes = {process.pid: process for process in run.report.processes}
    rows = [list(map(int, line.split())) for line in run.out.splitlines()]
    for pid, *masks in rows:
        found = processes.get(pid)
        tensors = sum(site.held_bytes for site in found.tensor_sites) if found else 0
        for held, (surely, maybe) in zip(
            (found.held_bytes if found else 0, tensors), (masks[:2], masks[2:]), strict=True
        ):
            assert (surely & ~held, held & ~maybe) == (0, 0), pid
    assert len(rows) == KILLS_IN_A_RUN
    assert sum(bool(row[1] and row[3]) for row in rows) > KILLS_IN_A_RUN / 4
    assert run.findings("blind") == []
    shutil.rmtree(run.directory)


SOUND = """
import strays

@pytest.fixture(scope="module")
def server():
    worker = Worker()
    worker.ask("alloc(64 * MIB)")
    yield worker
    worker.stop()

@pytest.mark.parametrize("number", range(4))
def test_sound(server, number):
    own, served = alloc(8 * MIB), server.ask("alloc(8 * MIB)")
    killed = Worker()
    killed.ask("alloc(8 * MIB)")
    killed.kill()
    server.ask(f"free({served})")
    free(own)
"""


@pytest.mark.parametrize("way", ["bare", "gate"])
def test_a_cut_or_flipped_log_is_blind_and_never_a_leak(lab, way):
    lab.env["GPUTRACE_WAIT"] = "0"
    run = (lab.bare_pytest(SOUND) if way == "bare" else lab.gate(SOUND, wait=0)).succeeded()
    intact = lab.gputrace("check", run.directory, "--format=json").succeeded().out
    chance, statuses = random.Random(way), []
    for _ in range(count(3000, 40)):
        log = chance.choice(sorted(run.directory.glob("*.gtlog")))
        whole = log.read_bytes()
        used = len(whole.rstrip(b"\0"))
        at = chance.randrange(chance.choice([200, used, used, used + 64]))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        log.write_bytes(chance.choice([whole[:at], flipped]))
        check = lab.gputrace("check", run.directory, "--format=json", timeout=60)
        statuses.append(check.status)
        # Only a byte that says nothing, or the version, may give anything but `incomplete`.
        is_version = check.status == 2 and 8 <= at < 12
        assert check.status == 3 or check.out == intact or is_version, (log.name, at, check.err)
        log.write_bytes(whole)
    assert statuses.count(3) > len(statuses) / 2


def test_a_fixtures_server_is_no_leak_if_its_end_was_lost_with_the_runners_log(lab):
    lab.env["GPUTRACE_WAIT"] = "0"
    run = lab.bare_pytest(SOUND).succeeded()
    log = only(run.directory.glob(f"{run.report.tests[0].pid}-*.gtlog"))
    whole = log.read_bytes()
    for at in range(whole.index(b"test_sound[3]"), len(whole.rstrip(b"\0")), 24):
        log.write_bytes(whole[:at])
        assert lab.gputrace("check", run.directory).status == 3, at


@pytest.mark.parametrize(
    ("what", "number"), [("processes", count(1000, 100)), ("threads", 256), ("frames", 10_000)]
)
def test_a_crowd_is_counted_exactly(lab, what, number):
    lab.cards(1 << 40)
    run = lab.run(lab.compile("crowd.c", "-lcuda"), what, number, timeout=900).succeeded()
    kept = 1 if what == "frames" else number
    assert (run.report.verdict, run.report.devices[0].peak_bytes // 4096 >= kept) == ("clean", True)
    sites = [site for process in run.report.processes for site in process.sites if site.held_bytes]
    assert sum(site.held_bytes for site in sites) == kept * 4096
    assert {site.site.function for site in sites} == {"keep"}
    if what == "frames":
        assert only(sites).stack[-1].function == "[deeper frames omitted]"


def test_a_deep_python_recursion_keeps_its_innermost_frames(lab):
    run = lab.python("""
    def descend(frames):
        return descend(frames - 1) if frames else alloc(MIB)
    sys.setrecursionlimit(11_000)
    descend(10_000)
    """)
    stack = [frame.function for frame in only(run.process().sites).stack]
    assert (stack.count("descend") > 50, stack[-1]) == (True, "[deeper frames omitted]")


def test_the_one_leak_among_very_many_tests_is_found(lab):
    number = count(100_000, 2000)
    code = f"""
    @pytest.mark.parametrize("number", range({number}))
    def test_many(number):
        address = alloc(8 * MIB)
        if number != {number - 7}:
            free(address)
    """
    lab.script(code, "test_suite.py")
    directory = lab.new_directory()
    run = lab.untraced(
        "pytest", "-q", "--gputrace-fail", env={"GPUTRACE_DIR": directory}, timeout=3000
    )
    assert f"1 failed, {number - 1} passed" in run.out
    report = parse(lab.gputrace("report", directory, "--format=json").succeeded().out)
    leaks = [(test.id, test.leaked_bytes) for test in report.tests if test.leaked_bytes]
    assert leaks == [(f"test_suite.py::test_many[{number - 7}]", 8 * MIB)]
    assert len(report.tests) == number
