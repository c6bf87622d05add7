"""The collector's life, and the reconciliation of the ledger with the card."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import pytest

from harness import GIB, MIB
from harness.lab import BINARY, ON_CARD, only, wait_for_end

CONTEXT = 512 * MIB
# Long enough for two samples.
HOLDS = "alloc(GIB); time.sleep(1); os._exit(0)"
COLLECTOR_PID = "int(glob.glob(os.environ['GPUTRACE_DIR'] + '/collector-*')[0].split('-')[-2])"


def collector_pid(directory):
    """The first one's. A launcher that has lost it writes a log of the same kind."""
    names = [path.stem.split("-") for path in directory.glob("collector-*")]
    return int(min(names, key=lambda name: int(name[2]))[1])


def misreport(lab, quirk, **variables):
    (lab.path / "nvml").mkdir()
    lab.compile("nvml.c", "-shared", "-Wl,-Bsymbolic", name="nvml/libnvidia-ml.so.1")
    lab.prepend("LD_LIBRARY_PATH", lab.path / "nvml")
    variables |= {"QUIRK": quirk, "REAL_NVML": f"{lab.simulator}/libnvidia-ml.so.1"}
    lab.env |= {name: str(value) for name, value in variables.items()}


def test_used_is_traced_plus_overhead_plus_foreign(lab):
    lab.script("alloc(5 * GIB); print(flush=True); sys.stdin.read()", "tenant.py")
    code = (
        "start(); make('cuMemAllocManaged', 9 * GIB, 1); make('cuMemAllocAsync', MIB, 0); " + HOLDS
    )
    with lab.background("python3", "tenant.py") as tenant:
        run = lab.run(sys.executable, lab.script(code)).succeeded()
    card = run.report.devices[0].fullest
    assert (card.traced_bytes, card.overhead_bytes) == (GIB + 32 * MIB, CONTEXT)
    assert (card.foreign_bytes, card.unexplained_bytes) == (5 * GIB + CONTEXT, 0)
    assert card.used_bytes == 6 * GIB + 32 * MIB + 2 * CONTEXT
    assert (only(run.findings("foreign")).pid, run.report.verdict) == (tenant.pid, "clean")


@pytest.mark.driver
def test_nvml_agrees_with_the_ledger_and_sees_an_untraced_descendant(lab):
    code = """
        hidden = Worker(env={k: v for k, v in os.environ.items() if k != "LD_PRELOAD"})
        hidden.ask("alloc(2 * GIB)"), alloc(GIB), time.sleep(1), hidden.stop(), time.sleep(1)
        say(hidden=hidden.pid)
    """
    run = lab.run(sys.executable, lab.script(code)).succeeded()
    blind = only(run.findings("blind"))
    assert (blind.pid, run.report.verdict) == (run.said.hidden, "incomplete")
    assert 2 * GIB < blind.bytes < 3 * GIB
    assert "--follow-exec" in blind.fix
    overhead = only(run.process().devices).overhead_bytes
    assert 100 * MIB < overhead < GIB if ON_CARD else overhead == CONTEXT
    assert run.report.devices[0].fullest.traced_bytes == GIB


@pytest.mark.parametrize(("growth", "verdict"), [(GIB, "clean"), (5 * GIB, "incomplete")])
def test_the_drivers_own_growth_is_overhead_up_to_the_allowance(lab, growth, verdict):
    misreport(lab, "growth", GROWTH=growth)
    run = lab.run(sys.executable, lab.script(HOLDS)).succeeded()
    assert (run.report.verdict, only(run.process().devices).overhead_bytes) == (
        verdict,
        growth + CONTEXT,
    )
    assert (
        lab.run(sys.executable, "main.py", env={"GPUTRACE_MAX_OVERHEAD": "6g"}).report.verdict
        == "clean"
    )


@pytest.mark.parametrize("quirk", ["renumbered", "collides", "hidden", "unlisted", "mig", "broken"])
def test_what_nvml_cannot_tell_changes_no_verdict(lab, quirk):
    with lab.background("sh", "-c", "echo; cat") as bystander:
        misreport(lab, quirk, BYSTANDER=bystander.pid)
        sound = lab.gate(
            "def test_sound(): kept = alloc(GIB); time.sleep(1); free(kept)"
        ).succeeded()
        leaky = lab.gate("def test_leak(): Worker().ask('alloc(GIB)')")
    assert (sound.report.verdict, sound.reasons()) == ("clean", [])
    assert leaky.reasons() == [("outlived-scope", "test_leak", GIB)]
    device, notes = only(sound.report.devices), " ".join(sound.report.notes)
    if quirk == "broken":
        assert (device.fullest, "NVML could not be asked" in notes) == (None, True)
    elif quirk == "mig":
        assert (device.uuid[:4], device.fullest.overhead_bytes) == ("MIG-", CONTEXT)
    else:
        card, is_listed = device.fullest, quirk in ("renumbered", "collides")
        assert (card.traced_bytes, card.foreign_bytes, card.unexplained_bytes) == (GIB, 0, CONTEXT)
        assert (card.unmatched_bytes, "unmatched" in notes) == (
            (GIB + CONTEXT) * is_listed,
            is_listed,
        )


def test_a_killed_process_whose_memory_is_slow_to_return_is_late(lab):
    misreport(lab, "lingering")
    code = """
        def test_kills():
            engine = Worker()
            engine.ask("alloc(29 * GIB)"), time.sleep(0.5), engine.kill()
    """
    run = lab.gate(code, wait=20).succeeded()
    assert run.reasons() == [("slow-return", "test_kills", 29 * GIB)]
    assert run.findings("late")[0].delay_seconds > 0


def test_it_sees_the_end_of_a_process_that_nobody_reaps_but_not_of_a_main_thread(lab):
    run = lab.gate(
        """
        def test_zombie():
            engine = Worker(linger=0.1)
            engine.ask("alloc(GIB)"), engine.let_go()
        def test_main_thread_gone():
            engine = Worker()
            engine.ask("alloc(2 * GIB), __import__('threading').Timer(5, int).start()")
            engine.tell("ctypes.CDLL(None).syscall(60, 0)")
    """,
        wait=2,
    )
    assert run.reasons() == [
        ("late", "test_zombie", GIB),
        ("outlived-scope", "test_main_thread_gone", 2 * GIB),
    ]


def test_it_survives_a_signal_to_the_tests_group_and_ends_with_the_run(lab):
    code = """
        import signal
        def test_signals_its_group():
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN), os.killpg(0, number)
        def test_leak(): alloc(8 * MIB)
        def test_is_killed(): os.killpg(0, 9)
    """
    run = lab.plugin(code, "--gputrace-fail", "-v", start_new_session=True)
    assert run.status == -9
    assert ".F" in run.out.replace("..", ".")
    wait_for_end(collector_pid(run.directory), "the collector")
    assert not any("collector" in note for note in run.report.notes)
    assert "test_is_killed did not finish" in only(run.findings("blind")).message


@pytest.mark.parametrize("signal", [9, 19], ids=["killed", "stopped"])
def test_if_it_dies_the_tests_go_on_and_the_report_says_so(lab, signal):
    run = lab.gate(f"""
        import glob
        def test_ends_it(): alloc(1), os.kill({COLLECTOR_PID}, {signal})
        def test_leak(): alloc(8 * MIB)
        def test_sound(): pass
    """)
    if signal != 9:
        os.kill(collector_pid(run.directory), 9)
    assert (run.outcomes(), run.status) == ([], 1)
    assert "3 passed" in run.out
    assert "tests went on without the collector" in run.out
    assert any("ended before the run" in note for note in run.report.notes)
    assert "ended or stopped answering" in only(run.findings("blind")).message
    assert ("outlived-scope", "test_leak", 8 * MIB) in run.reasons()


def collectors_sockets(directory):
    """The names of the collector's local sockets, and how many sockets it has in all."""
    pid = collector_pid(directory)
    files = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    inodes = {file.rpartition("[")[2][:-1] for file in files if "socket:" in file}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    return [row[7] for row in rows if row[6] in inodes], len(inodes)


def ask(name, request):
    with socket.socket(socket.AF_UNIX) as link, contextlib.suppress(ConnectionError):
        link.connect("\0" + name[1:]), link.sendall(request + b"\n")
        return link.recv(99)
    return b""


@pytest.fixture
def listening(lab):
    with lab.background(BINARY, "run", "--dir", "run", "sh", "-c", "echo; cat"):
        names, count = collectors_sockets(lab.path / "run")
        assert len(names) == count
        yield names[0]


def test_it_listens_only_on_a_local_socket_and_drops_a_bad_request(lab, listening):
    assert [ask(listening, b"nonsense"), ask(listening, b'{"ask": "sample"}')] == [b"", b"{}\n"]
    assert (lab.path / "run").stat().st_mode & 0o077 == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_it_answers_no_other_user(listening):
    os.seteuid(65534)
    try:
        assert ask(listening, b'{"ask": "sample"}') == b""
    finally:
        os.seteuid(0)
