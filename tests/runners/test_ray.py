"""Real Ray, on loopback."""

import sys
import tempfile

import pytest

from harness import GIB, outside
from harness.lab import BYSTANDER, is_running, only, parse

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(lab):
    lab.prepend("PYTHONPATH", outside.from_pypi(outside.RAY))
    # A socket's path is short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        lab.env |= {
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_memory_monitor_refresh_ms": "0",
        }
        yield lab


ENGINE = """
import ray, strays

@ray.remote
class Engine:
    def start(self, gibibytes):
        self.kept = alloc(GIB)
        return os.getpid(), strays.holder(gibibytes, "stubborn", start_new_session=True)

SMALL = {"num_cpus": 1, "object_store_memory": 100 << 20}
"""
ABANDONS = """
def test_serves():
    ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1", **SMALL)
    engine = Engine.options(name="engine", lifetime="detached").remote()
    actor, worker = ray.get(engine.start.remote(30))
    say(actor=actor, worker=worker)
    ray.shutdown()
    while os.path.exists(f"/proc/{actor}/fd/0"):
        time.sleep(0.05)
"""


@pytest.mark.parametrize("way", ["script", "gate"])
def test_an_actors_worker_that_outlives_ray_is_named_and_reaped(lab, way):
    with lab.background(*BYSTANDER) as bystander:
        if way == "gate":
            run = lab.gate(ENGINE + ABANDONS, "-s", wait=2)
        else:
            script = lab.script(f"{ENGINE}{ABANDONS}\ntest_serves()")
            run = lab.run(sys.executable, script, flags=["--wait=2"]).succeeded()
        actor, worker = run.said.actor, run.said.worker
        found = only(finding for finding in run.report.findings if finding.fails)
        assert (found.kind, found.bytes, found.pid) == ("orphan", 30 * GIB, worker)
        assert found.test == ("test_suite.py::test_serves" if way == "gate" else None)
        parent, raylet = found.orphan.chain[:2]
        assert (parent.pid, parent.name, raylet.name) == (actor, "ray::Engine.start", "raylet")
        assert run.process(actor).name.startswith("ray::Engine")

        listing = lab.gputrace("reap", run.directory).succeeded().out
        assert (f"pid {worker} (stray), 30.00 GiB" in listing, is_running(worker)) == (True, True)
        reaped = lab.gputrace("reap", run.directory, "--yes", "--grace=0.5").succeeded().out
        assert "ended by SIGKILL\nEnded 1 process; 30.00 GiB is back." in reaped
        assert (is_running(worker), is_running(bystander.pid)) == (False, True)


CLUSTER = """
import gputrace, gputrace.ray
from ray.cluster_utils import Cluster

cluster, nodes = Cluster(), []
try:
    # Each node has a folder and a card of its own, as if it were another machine.
    for name in "abc":
        os.mkdir(name)
        os.environ["DISK"] = os.environ["GPUTRACE_SIM_DIR"] = os.path.abspath(name)
        os.environ["CUDA_VISIBLE_DEVICES"] = str(len(nodes))
        extra = {} if nodes else {"include_dashboard": False}
        place = {"node_ip_address": "127.0.0.1", "resources": {name: 1}}
        nodes.append(cluster.add_node(**place, **SMALL, **extra))
    env = gputrace.ray.runtime_env({"env_vars": {"GPUTRACE_WAIT": "1"}}, directory="${DISK}/run")
    ray.init(address=cluster.address, runtime_env=env, _node_ip_address="127.0.0.1")
    engines = [Engine.options(resources={name: 1}).remote() for name in "ab"]
    first, second = ray.get([engine.start.remote(5 + n) for n, engine in enumerate(engines)])
    os.kill(second[0], 9)
    while os.path.exists(f"/proc/{second[0]}/fd/0"):
        time.sleep(0.05)
    gputrace.ray.gather("all")
    cluster.remove_node(nodes[2])
    gputrace.ray.gather("after-a-loss", nodes=[nodes[0].node_id, nodes[2].node_id], timeout=60)
    say(traced=gputrace.is_traced(), working=first[1], orphan=second[1])
finally:
    ray.shutdown()
    cluster.shutdown()
"""


def test_a_cluster_that_was_started_untraced_gives_one_report(lab):
    lab.cards(80 * GIB, 80 * GIB, 80 * GIB)
    said = lab.untraced(sys.executable, lab.script(ENGINE + CLUSTER)).succeeded().said
    assert not said.traced
    report = parse(lab.gputrace("report", "all", "--format=json").succeeded().out)
    assert (len(report.runs), report.verdict) == (2, "findings")
    held = {process.pid: process.held_bytes for process in report.processes}
    assert (held[said.working], held[said.orphan]) == (5 * GIB, 6 * GIB)
    assert len([p for p in report.processes if p.name.startswith("ray::Engine")]) == 2
    found = only(f for f in report.findings if f.fails or f.kind == "blind")
    assert (found.kind, found.pid, found.bytes) == ("orphan", said.orphan, 6 * GIB)

    check = lab.gputrace("check", "after-a-loss")
    assert (check.status, "A node is missing" in check.out) == (3, True)
