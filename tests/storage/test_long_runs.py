"""A server writes several times its run's cap, and the collector compacts the older records."""

import sys

import pytest

from harness import MIB
from harness.lab import only, parse, wait_for_end

CAP = {"GPUTRACE_RUN_MIB": 16}
# Each request takes 4 KiB of the log.
THRICE_THE_CAP = 12_000
PRELUDE = "import fcntl, busy_server; from busy_server import *\n"


def serve(lab, code, *arguments):
    return lab.run(sys.executable, lab.script(PRELUDE + code), *arguments, env=CAP)


def figures(report, pid):
    server = only(process for process in report.processes if process.pid == pid)
    found = {}
    for prefix, sites in [("", server.sites), ("tensors_", server.tensor_sites)]:
        found[f"{prefix}held"] = sum(site.held_bytes for site in sites)
        found[f"{prefix}peak"] = sum(site.bytes_at_peak for site in sites)
        found[prefix[:-1] or "allocations"] = sum(site.total_allocations for site in sites)
    return found


def assert_exact(report, said):
    found = figures(report, said.pid)
    assert found == {name: said[name] for name in found}
    assert only(report.devices).peak_bytes == said.peak > 4000 * MIB - 1


def gaps(report):
    return [finding.message for finding in report.findings if finding.kind == "blind"]


def size(run):
    return sum(path.stat().st_size for path in run.directory.glob("*.gt*"))


def test_a_server_outlasts_the_cap_with_exact_figures_in_the_folder_and_in_a_pack(lab):
    run = serve(lab, f"serve({THRICE_THE_CAP})", "--api-key=hunter2hunter2")
    assert run.said.requests == THRICE_THE_CAP
    assert size(run) < 12 * MIB
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    packed = parse(lab.gputrace("report", "run.gtpack", "--format=json").succeeded().out)
    for report in (run.report, packed):
        assert_exact(report, run.said)
        leak = only(finding for finding in report.findings if finding.fails)
        assert (leak.kind, leak.bytes, leak.growth.steps) == ("growth", run.said.held, 120)
        assert gaps(report) == []
        assert len(report.tests) < THRICE_THE_CAP / 4, "the older spans are only counted"
        note = only(note for note in report.notes if "compacted" in note)
        assert f"{THRICE_THE_CAP - len(report.tests)} spans" in note
    assert b"hunter2" not in only(run.directory.glob("*.gtpast")).read_bytes()


def test_tensors_are_counted_exactly_where_the_ring_is_folded_between_compactions(lab):
    code = """
for _ in range(8):
    tensors.churn(40_000)
    counts.update(tensors=40_000)
    serve(1000)
"""
    run = lab.run(sys.executable, lab.script(PRELUDE + code), env={"GPUTRACE_RUN_MIB": 32})
    assert any("compacted" in note for note in run.report.notes)
    assert run.said.tensors == 8 * 42_000
    assert_exact(run.report, run.said)


def test_a_cache_that_turns_over_does_not_seem_to_grow_once_it_is_compacted(lab):
    run = serve(lab, "serve(4000, leaks=False)").succeeded()
    assert any("compacted" in note for note in run.report.notes)
    assert (run.report.verdict, run.findings("growth")) == ("clean", [])


def test_the_logs_of_workers_that_ended_long_ago_go_and_their_figures_stay(lab):
    code = """
worker = Worker()
worker.ask("free(alloc(5000 * MIB)), alloc(6 * MIB)"), worker.kill()
serve(THRICE, until=lambda: not list(RUN.glob(f"{worker.pid}-*")))
say(worker=worker.pid)
""".replace("THRICE", str(THRICE_THE_CAP))
    run = serve(lab, code)
    assert list(run.directory.glob(f"{run.said.worker}-*")) == []
    assert gaps(run.report) == []
    found = figures(run.report, run.said.worker)
    assert (found["peak"], found["held"]) == (5000 * MIB, 6 * MIB)


MOMENTS = {
    "reading": """
def is_time():
    names = Path(f"/proc/{collector()}/task").glob("*/comm")
    return counts["requests"] > 2000 and any(read(name) == "compaction\\n" for name in names)
def read(path):
    try: return path.read_text()
    except OSError: return ""
""",
    # A reader's lock keeps the collector between its rename and its deletions.
    "deleting": """
serve(2000)
lock = next(RUN.glob("*.counters")).open()
fcntl.flock(lock, fcntl.LOCK_SH)
def pasts(): return [path.stat().st_mtime_ns for path in RUN.glob("*.gtpast")]
before = pasts()
def is_time(): return pasts() != before
""",
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("victims", ["collector()", "os.getpid()", "collector(), os.getpid()"])
def test_a_kill_during_a_compaction_loses_nothing(lab, moment, victims):
    ending = f"""
serve(100_000, until=is_time)
say(collector=collector())
for pid in [{victims}]: os.kill(pid, 9)
for _ in range(150): request(leaks=True)
serve(0)
"""
    run = serve(lab, MOMENTS[moment] + ending)
    assert run.said.requests < 100_000
    wait_for_end(run.said.collector, "the collector")
    assert_exact(run.report, run.said)
    lost = ["collector" in gap for gap in gaps(run.report)]
    assert lost == [True] * ("collector" in victims)


def test_the_next_collector_finishes_what_a_killed_one_began(lab):
    run = serve(lab, MOMENTS["deleting"] + "serve(100_000, until=is_time), os.kill(collector(), 9)")
    past = only(run.directory.glob("*.gtpast"))
    unfinished = past.with_name(f".tmp{past.name}.cut")
    unfinished.write_bytes(past.read_bytes()[:1000])
    assert_exact(run.report, run.said)
    before = set(run.directory.glob("*.gtpart"))
    code = "from gputrace._collector import Collector; Collector.shared().ask('sample')"
    lab.python(code, env=CAP | {"GPUTRACE_DIR": run.directory})
    assert not unfinished.exists()
    assert set(run.directory.glob("*.gtpart")) < before
    assert_exact(run.read_report(), run.said)


@pytest.mark.parametrize("harm", ["flipped", "gone"])
def test_a_run_that_has_lost_its_past_is_not_called_whole(lab, harm):
    run = serve(lab, "serve(3000, leaks=False)")
    assert gaps(run.report) == []
    past = only(run.directory.glob("*.gtpast"))
    data = bytearray(past.read_bytes())
    data[len(data) // 2] ^= 1
    past.write_bytes(data) if harm == "flipped" else past.unlink()
    found = " ".join(gaps(run.read_report()))
    assert "is cut short" in found
    assert (f"{past.name} was skipped because it is damaged" in found) == (harm == "flipped")


def test_a_command_that_follows_the_run_neither_holds_compaction_up_nor_loses_track(lab):
    code = f"""
words = ["gputrace", "ps", "-o", "now.json", "--interval=0.05"]
def held():
    view = json.loads(Path("now.json").read_text()) if Path("now.json").exists() else {{}}
    return [card["traced_bytes"] for card in view.get("devices", [])]
with subprocess.Popen(words, env=os.environ | {{"LD_PRELOAD": ""}}) as follower:
    try:
        serve({THRICE_THE_CAP})
        deadline = time.monotonic() + 30
        while held() != [len(leaked) * 2 * MIB] and time.monotonic() < deadline: time.sleep(0.01)
        say(seen=held())
    finally:
        follower.kill()
"""
    run = serve(lab, code)
    assert (run.said.requests, run.said.seen) == (THRICE_THE_CAP, [run.said.held])
