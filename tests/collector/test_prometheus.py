"""`ps` as a file for node_exporter, read by Prometheus's own parser."""

import contextlib
import json
import os
import stat
import subprocess
import sys

import pytest

from harness import GIB, MIB, outside
from harness.lab import BINARY, library, only, parse, wait_until

PARSE = """
import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
samples = [it for family in parse(sys.stdin.read()) for it in family.samples]
print(json.dumps([[it.name, it.labels, it.value] for it in samples]))
"""
LEAKING = """
kept = []
def handle():
    free(alloc(16 * MIB))
    kept.append(alloc(8 * MIB))
for _ in range(100): handle(), time.sleep(0.01)
"""


@contextlib.contextmanager
def serving(lab, code, name="main.py"):
    """Runs the code under the library, and then waits."""
    script = lab.script(f"{code}\nprint(flush=True), sys.stdin.read()", name)
    variables = [f"LD_PRELOAD={library()}", f"GPUTRACE_DIR={lab.path / 'server'}"]
    with lab.background("env", *variables, sys.executable, script) as process:
        yield process


def series(text):
    """Each metric's labels and values."""
    env = {"PYTHONPATH": str(outside.from_pypi("prometheus-client==0.*"))}
    parsed = subprocess.check_output([sys.executable, "-c", PARSE], input=text.encode(), env=env)
    found = {}
    for name, labels, value in json.loads(parsed):
        assert labels.pop("run") in ("server", "")
        known = found.setdefault(name.removeprefix("gputrace_"), [])
        assert labels not in [other for other, _ in known], "node_exporter refuses a series twice"
        known.append((labels, value))
    return found


def metrics(lab):
    return series(lab.gputrace("ps", "server", "--format=prometheus").succeeded().out)


def test_the_metrics_have_the_figures_of_ps(lab):
    with serving(lab, "def load(): return alloc(3 * GIB)\nload()"):
        found, view = metrics(lab), parse(lab.gputrace("ps", "server", "--format=json").out)
    card = only(view.devices)
    for name, value in [("capacity", 80 * GIB), ("used", card.used_bytes), ("traced", 3 * GIB)]:
        assert found[f"gpu_{name}_bytes"] == [({"gpu": "0", "uuid": card.uuid}, value)]
    process = {"gpu": "0", "process": only(view.processes).name, "role": "working"}
    assert found["process_traced_bytes"] == [(process, 3 * GIB)]
    assert only(found["site_held_bytes"])[1] == 3 * GIB
    flags = ["growing_places", "leftover_processes", "trace_gaps", "simulated"]
    assert [only(found[name])[1] for name in flags] == [0, 0, 0, 1]


def test_a_leak_shows_with_its_rate_while_the_server_lives(lab):
    with serving(lab, LEAKING) as server:
        found, view = metrics(lab), parse(lab.gputrace("ps", "server", "--format=json").out)
        text = lab.gputrace("ps", "server").succeeded().out
    row = only(view.growth)
    assert (row.pid, row.bytes, row.fails) == (server.pid, 800 * MIB, True)
    assert 0 < row.bytes_per_second <= 800 * MIB
    labels, value = only(found["growth_bytes_per_second"])
    assert (labels["gpu"], labels["fails"], value) == ("0", "true", row.bytes_per_second)
    assert only(found["growth_bytes"]) == (labels, 800 * MIB)
    seconds = only(found["growth_until_full_seconds"])[1]
    assert seconds * value == pytest.approx(80 * GIB - 800 * MIB, rel=0.02)
    assert only(found["growing_places"])[1] == 1
    assert "GROWTH  8.00 MiB a step, 800.00 MiB in 100 steps on GPU 0" in text
    assert labels["site"].endswith(f"cu.py:{row.site.line} in attempt")
    assert f"a minute in pid {server.pid}, allocated at {row.distinct_site.file}:" in text


def test_labels_are_bounded_and_any_name_stays_text(lab):
    code = """
start()
for number in range(600):
    name = 'f\\\\"}\\n\\u00e9' + "x" * 300 * (number >= 5) + f"{number}.py"
    size = c_uint64((1 + (number < 30) + (number < 5)) * 2 * MIB)
    exec(compile("driver.cuMemAlloc_v2(byref(c_uint64()), size)", name, "exec"))
"""
    with serving(lab, code):
        sites = metrics(lab)["site_held_bytes"]
    names = [labels["site"] for labels, _ in sites]
    assert (len(sites), max(map(len, names)), "[other]" in names) == (21, 200, True)
    assert sum(value for _, value in sites) == 635 * 2 * MIB
    assert any('f\\"}' in name and "é" in name for name in names)


def test_with_no_run_the_cards_are_still_reported(lab):
    found = series(lab.gputrace("ps", "--format=prometheus").succeeded().out)
    assert only(found["gpu_free_bytes"])[1] > 79 * GIB


def test_a_file_is_replaced_whole_and_others_may_read_it(lab):
    folder = lab.path / "textfile"
    folder.mkdir()
    path, command = folder / "gpu.prom", [BINARY, "ps", "server", "-o", "textfile/gpu.prom"]
    with serving(lab, "alloc(GIB)"):
        options = {"cwd": lab.path, "env": lab.env, "umask": 0o022}
        with subprocess.Popen([*command, "--interval=0.05"], **options) as writer:
            try:
                wait_until(path.exists, "the first file")
                with path.open() as first:
                    wait_until(lambda: os.fstat(first.fileno()).st_nlink == 0, "a new file")
                    assert only(series(first.read())["gpu_traced_bytes"])[1] == GIB
            finally:
                writer.terminate()
    assert list(folder.glob("*.prom")) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    refused = lab.gputrace("ps", "server", "-o", "nowhere/gpu.prom")
    assert (refused.status, "cannot write nowhere/gpu.prom" in refused.err) == (2, True)
    assert lab.gputrace("ps", "server", "--interval=1").status == 2
