"""Processes that outlive their parents, and memory that outlives its process."""

import signal
import sys

import pytest

from harness import GIB
from harness.lab import is_running, only, wait_until

LEAVES = """
import strays

def test_leaves():
    say(pid=strays.{call})

def test_next():
    pass
"""


def program(lab, code, *flags, wait=0.5):
    script = lab.script(f"import strays\n{code}")
    return lab.run(sys.executable, script, flags=[f"--wait={wait}", *flags]).succeeded()


@pytest.mark.parametrize("way", ["bare", "gate"])
def test_a_process_whose_parent_ended_within_the_test_is_an_orphan(lab, way):
    code = LEAVES.format(call="orphan()")
    run = lab.bare_pytest(code) if way == "bare" else lab.gate(code, "-s")
    found = only(finding for finding in run.report.findings if finding.fails)
    assert (found.kind, found.reason, found.bytes) == ("orphan", "parent-gone", 2 * GIB)
    assert (found.test, found.pid) == ("test_suite.py::test_leaves", run.said.pid)
    assert (found.site.function, run.test("test_leaves").leaked_bytes) == ("attempt", 2 * GIB)
    orphan = found.orphan
    assert orphan.devices == [{"device": found.device, "bytes": 2 * GIB}]
    assert [link.pid for link in orphan.chain] == [
        run.process(found.pid).parent_pid,
        run.test("test_leaves").pid,
    ]
    assert orphan.adopted_by not in (None, orphan.chain[0].pid)
    assert 0 < orphan.parent_end.seconds <= run.report.runs[0].seconds
    assert run.outcomes() == ([] if way == "bare" else [("FAILED", "test_leaves")])


def test_with_its_parent_alive_at_the_boundary_it_is_a_leak(lab):
    run = lab.gate(LEAVES.format(call="holder()"))
    assert [(f.kind, f.bytes) for f in run.report.findings if f.fails] == [("leak", 2 * GIB)]


def test_a_subreaper_hides_no_orphan(lab):
    code = "import ctypes\nctypes.CDLL(None).prctl(36, 1)\n" + LEAVES.format(call="orphan()")
    run = lab.gate(code)
    assert only(run.findings("orphan")).orphan.adopted_by == run.test("test_leaves").pid


def test_the_finding_says_how_the_parent_ended(lab):
    # A zombie's status is in /proc on every kernel.
    code = """
parent, pid = strays.start("launch", 2, "plain", "kill")
time.sleep(1)
parent.kill()
time.sleep(1)
"""
    run = program(lab, code)
    found = only(run.findings("orphan"))
    assert (found.reason, found.test, found.fails) == ("outlived-run", None, True)
    end = found.orphan.parent_end
    assert (end.signal, end.exit_code, end.is_exact) == (signal.SIGKILL, None, True)
    assert "its parent was killed by SIGKILL" in run.err
    assert lab.gputrace("check", run.directory).status == 1


def test_a_process_that_ends_within_the_wait_after_the_run_is_no_orphan(lab):
    run = program(lab, "strays.holder(manner='brief')", wait=20)
    assert (run.report.verdict, run.findings("orphan")) == ("clean", [])


def test_a_server_that_is_declared_shared_may_outlive_the_run(lab):
    lab.env["GPUTRACE_SHARED"] = "*strays.py hold*"
    run = program(lab, "say(pid=strays.orphan())", "--reap")
    assert (run.report.verdict, is_running(run.said.pid)) == ("clean", True)


def test_with_no_collector_only_a_process_that_was_adopted_already_is_surely_an_orphan(lab):
    adopted = lab.python("import strays; strays.orphan(3)")
    assert [(f.kind, f.bytes) for f in adopted.report.findings if f.fails] == [("orphan", 3 * GIB)]
    child = lab.python("import strays; strays.holder(3)")
    assert (child.report.verdict, only(child.findings("blind")).bytes) == ("incomplete", 3 * GIB)


SESSION = """
import strays

@pytest.fixture(scope="session")
def server():
    say(pid=strays.{call})

def test_uses(server):
    pass
"""


def test_an_orphan_of_a_session_fixture_fails_the_gate(lab):
    run = lab.gate(SESSION.format(call="orphan()"))
    found = only(run.findings("orphan"))
    assert (run.status, found.fixture, found.bytes) == (1, "server", 2 * GIB)


def test_a_session_fixtures_server_that_outlives_pytest_becomes_an_orphan(lab):
    run = lab.plugin(SESSION.format(call="holder()"), "--gputrace-wait=0.3").succeeded()
    wait_until(lambda: lab.gputrace("check", run.directory).status == 1, "the wait to end")
    assert run.reasons() == [("outlived-run", "server", 2 * GIB)]


@pytest.mark.driver
@pytest.mark.parametrize("owner_ends", ["kill", "exit"])
def test_a_fork_keeps_its_dead_parents_memory(lab, owner_ends):
    code = f"""
    import strays

    def test_rank():
        start()
        before = free_bytes()
        owner, heir = strays.heir(owner_ends="{owner_ends}")
        time.sleep(1)
        say(owner=owner, heir=heir, lost=before - free_bytes())
    """
    run = lab.gate(code, "-s")
    assert run.said.lost >= 2 * GIB
    found = only(finding for finding in run.report.findings if finding.fails)
    assert (found.kind, found.bytes, found.pid) == ("orphan", 2 * GIB, run.said.owner)
    assert [(holder.pid, holder.name) for holder in found.holders] == [(run.said.heir, "stray")]
    assert (found.orphan.pid, found.orphan.kept_for.pid) == (run.said.heir, run.said.owner)
    assert "through the descriptors that it inherited" in run.out


@pytest.mark.driver
def test_a_fork_that_closed_its_descriptors_is_not_blamed(lab):
    run = lab.gate(LEAVES.format(call="heir(manner='tidy')[1]"))
    assert (run.status, run.report.verdict) == (0, "clean")


def test_a_fork_that_ends_within_the_wait_is_late(lab):
    run = lab.gate(LEAVES.format(call="heir(manner='brief')[1]"), wait=20)
    assert (run.status, run.report.verdict) == (0, "clean")


def test_an_importer_that_outlives_the_run_is_named_with_the_dead_exporter(lab):
    code = """
exporter, importer = Worker(), Worker(linger=300)
strays.note(importer.pid)
importer.ask("start()")
importer.ask(f"ipc_open({exporter.ask('ipc_export(alloc(2 * GIB))')!r})")
exporter.kill()
say(exporter=exporter.pid, importer=importer.pid)
"""
    run = program(lab, code)
    found = only(run.findings("orphan"))
    assert (found.bytes, found.pid) == (2 * GIB, run.said.exporter)
    assert (found.orphan.pid, found.orphan.kept_for.pid) == (run.said.importer, run.said.exporter)
