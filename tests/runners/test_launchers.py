"""Workers that a long-lived launcher starts belong to the test that asked for them."""

import pytest

from harness import GIB, outside
from harness.lab import is_running, only, short

SUITE = """
    import launched
    Worker, KEPT = getattr(launched, os.environ["WORKER"]), []
    @pytest.fixture(scope="session")
    def shared():
        worker = Worker()
        yield worker
        worker.stop()
    def test_starts_the_launcher(shared): pass
    def test_sound(): Worker().stop()
    def test_abandons():
        KEPT.append(Worker())
        open("pid", "w").write(str(KEPT[0].pid))
    def test_later(shared):
        start()
        open("free", "w").write(f"{free_bytes()} {shared.pid}")
        if "STOP" in os.environ: KEPT[0].stop()
"""


def with_open_mpi(lab):
    prefix = outside.environment("mpi4py==4.*", "openmpi==5.*")
    lab.prepend("PYTHONPATH", only(prefix.glob("lib/python*/site-packages")))
    lab.prepend("PATH", prefix / "bin")
    lab.prepend("LD_LIBRARY_PATH", prefix / "lib")
    lab.env |= {
        "WORKER": "Spawned",
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_accelerator": "null",
        "PRTE_MCA_if_include": "lo",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "PRTE_ALLOW_RUN_AS_ROOT": "1",
        "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }


def assert_only_the_abandoning_test_is_blamed(lab, run):
    pid = int((lab.path / "pid").read_text())
    assert run.outcomes() == [("FAILED", "test_abandons")], run
    leak = only(finding for finding in run.report.findings if finding.fails)
    assert (short(leak.test), leak.pid, leak.bytes) == ("test_abandons", pid, GIB)
    assert leak.reason == "outlived-scope"
    assert "test_abandons" in run.process(pid).started_by
    return pid


def test_a_fork_servers_worker_is_judged_whole_and_reaped(lab):
    run = lab.gate(SUITE, "--gputrace-reap", env={"WORKER": "Forked"})
    assert not is_running(assert_only_the_abandoning_test_is_blamed(lab, run))
    # The fixture's worker and the runner have a context each.
    assert int((lab.path / "free").read_text().split()[0]) == 78 * GIB


@pytest.mark.slow
def test_a_worker_that_open_mpi_spawns_is_judged_whole(lab):
    with_open_mpi(lab)
    run = lab.gate(SUITE, wait=2, env={"STOP": 1})
    assert_only_the_abandoning_test_is_blamed(lab, run)
