"""Several runs in one report, and their tables."""

import shutil
import socket
import sys
import uuid

import duckdb
import pytest

from harness import GIB, MIB
from harness.lab import BINARY, NO_PLUGIN, PYTEST, library, only, parse

SUITE = """
def test_leaks():
    alloc(int(os.environ["SIZE"]))

def test_tidy():
    make("cuMemAllocHost_v2", MIB)
    free(alloc(GIB))
"""


def on_host(lab, name, size, directory=None, ahead=0, **variables):
    """Runs the suite with another name, boot and clock, and with pids that start again."""
    directory = directory or lab.new_directory()
    boot = lab.write(f"boot-{name}", f"{uuid.uuid4()}\n")
    lab.script(SUITE, "test_suite.py")
    lab.cards(80 * GIB)
    script = f"""
    mount --bind {boot} /proc/sys/kernel/random/boot_id
    python -c 'import socket; socket.sethostname("{name}")'
    LD_PRELOAD={library()} "$@"
    """
    apart = ["unshare", "-rmpufT", "--mount-proc", f"--boottime={ahead}", "sh", "-ec", script, "sh"]
    env = {"GPUTRACE_DIR": directory, "SIZE": size, **variables}
    lab.untraced(*apart, *PYTEST, *NO_PLUGIN, env=env).succeeded()
    return directory


def report(lab, *arguments):
    return parse(lab.gputrace("report", *arguments, "--format=json").succeeded().out)


@pytest.mark.parametrize("way", ["a folder each", "one shared folder", "one packed folder"])
def test_each_hosts_clock_and_pids_are_kept_apart(lab, way):
    shared = None if way == "a folder each" else lab.path / "shared"
    runs = [on_host(lab, "alpha", 2 * GIB, shared), on_host(lab, "beta", 3 * GIB, shared, 100_000)]
    if way == "one packed folder":
        lab.gputrace("pack", shared, "-o", "all.gtpack").succeeded()
        runs = ["all.gtpack"]
    both = report(lab, *runs)
    assert len({process.pid for process in both.processes}) == 1
    leaks = [(both.runs[f.run].host, f.bytes, f.site.source) for f in both.findings if f.fails]
    line = "return getattr(driver, name)(*wide)"
    assert leaks == [("beta", 3 * GIB, line), ("alpha", 2 * GIB, line)]
    assert all(run.seconds < 1000 for run in both.runs)
    assert abs(both.runs[0].began_unix_seconds - both.runs[1].began_unix_seconds) < 1000
    assert sorted((test.run, test.attempt) for test in both.tests) == [(0, 1)] * 2 + [(1, 1)] * 2
    check = lab.gputrace("check", *runs)
    assert (check.status, "      on beta and alpha\n" in check.out) == (1, True)


def test_the_same_run_counts_once_under_any_name(lab):
    run = on_host(lab, "alpha", 2 * GIB)
    shutil.copytree(run, lab.path / "copy")
    lab.gputrace("pack", run, "-o", "run.gtpack").succeeded()
    assert report(lab, run, "copy", "run.gtpack", run) == report(lab, run)


def test_a_missing_node_makes_the_verdict_incomplete(lab):
    run = on_host(lab, "alpha", 1)
    (lab.path / "empty").mkdir()
    assert lab.gputrace("check", run).status == 0
    for arguments, cause in [
        (["absent"], "absent does not exist"),
        (["empty"], "empty is empty"),
        (["--nodes=2"], "2 were expected, and it has 1"),
    ]:
        check = lab.gputrace("check", run, *arguments)
        assert (check.status, cause in check.out) == (3, True), check
    assert lab.gputrace("check", "absent", "empty").status == 2


@pytest.mark.parametrize(
    "variables",
    [
        lambda node: {"SLURM_NODEID": node, "SLURM_STEP_NUM_NODES": 3},
        lambda node: {"GPUTRACE_NODE": f"{node}/3"},
    ],
    ids=["slurm", "own"],
)
def test_a_launchers_count_of_nodes_is_held_to(lab, variables):
    runs = [on_host(lab, f"node{node}", 1, **variables(node)) for node in range(3)]
    assert lab.gputrace("check", *runs).status == 0
    check = lab.gputrace("check", runs[0], runs[2])
    assert (check.status, "no run of number 1" in check.out) == (3, True)
    assert lab.gputrace("check", runs[0], "--nodes=1").status == 0
    assert "number 0 (or 3, if they count from 1)" in lab.gputrace("check", *runs[1:]).out


@pytest.mark.parametrize("text", ["1 of 4", "3/2", "0/0"])
def test_a_node_that_cannot_be_read_is_no_clean_run(lab, text):
    check = lab.gputrace("check", on_host(lab, "node", 1, GPUTRACE_NODE=text))
    assert (check.status, f'GPUTRACE_NODE is "{text}"' in check.out) == (3, True)


@pytest.mark.slow
def test_the_recipe_for_torchrun(lab):
    lab.cards(8 * GIB, 8 * GIB)
    lab.use_torch()
    lab.script("""
    import torch
    rank = int(os.environ["RANK"])
    kept = torch.empty((rank + 1) << 28, dtype=torch.uint8, device=f"cuda:{rank}")
    os._exit(0)
    """)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes 2 --nproc-per-node 1"
    script = f"""
    for node in 0 1; do
        {BINARY} run --dir runs/$node -- {torchrun} --node-rank $node \
            --master-addr 127.0.0.1 --master-port {port} --local-addr 127.0.0.1 main.py &
    done
    wait
    """
    lab.untraced("sh", "-c", script).succeeded()
    both = report(lab, "runs/0", "runs/1")
    held = [(p.run, site.held_bytes) for p in both.processes for site in p.tensor_sites]
    assert (both.verdict, held) == ("clean", [(0, 256 * MIB), (1, 512 * MIB)])
    assert lab.gputrace("check", "runs/0").status == 3


def test_duckdb_reads_the_tables_and_their_sums_equal_the_reports(lab):
    runs = [on_host(lab, "alpha", 2 * GIB), on_host(lab, "beta", 3 * GIB)]
    lab.gputrace("report", *runs, "--format=parquet", "-o", "tables/first").succeeded()
    both = report(lab, *runs)

    def ask(columns, table, rest=""):
        files = f"{lab.path}/tables/*/{table}.parquet"
        return duckdb.sql(f"select {columns} from '{files}' {rest}").fetchall()

    sums = [(4, sum(t.peak_bytes for t in both.tests), sum(t.leaked_bytes for t in both.tests))]
    assert ask("count(*), sum(peak_bytes), sum(leaked_bytes)", "tests") == sums
    assert sums[0][2] == 5 * GIB
    after = sum(on.after_bytes for test in both.tests for on in test.devices)
    assert ask("sum(after_bytes), count(card_peak_bytes)", "test_devices") == [(after, 0)]
    everything = [(len(both.findings), sum(finding.bytes for finding in both.findings))]
    assert ask("count(*), sum(bytes)", "findings") == everything
    assert ask("host, test, function", "findings", "where fails order by bytes") == [
        (host, "test_suite.py::test_leaks", "attempt") for host in ("alpha", "beta")
    ]
    assert ask("layer, sum(held_bytes)", "allocations", "group by 1 order by 1") == [
        ("driver", sum(process.held_bytes for process in both.processes)),
        ("pinned-host", 2 * MIB),
    ]
    began = only(ask("min(epoch(began))", "tests"))[0]
    assert began == pytest.approx(both.runs[0].began_unix_seconds, abs=0.001)

    idle = lab.python("alloc(MIB)")
    lab.gputrace("report", idle.directory, "--format=parquet", "-o", "tables/second").succeeded()
    assert ask("count(*)", "tests") == [(4,)]
    refused = lab.gputrace("report", *runs, "--format=parquet")
    assert (refused.status, "-o FOLDER" in refused.err) == (2, True)
