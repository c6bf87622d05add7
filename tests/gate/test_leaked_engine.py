"""The engine that outlived its test, as examples/leaked_engine plays it."""

import math
import os
import shutil
import signal

import pytest

from harness import GIB, ROOT
from harness.lab import NO_PLUGIN, PYTEST, is_running, library, only, parse, wait_for_end

LEAKED = round(56.03 * GIB)
REQUEST = math.ceil(round(79.25 * GIB) * 0.7)


@pytest.fixture
def lab(lab):
    shutil.copytree(ROOT / "examples" / "leaked_engine", lab.path, dirs_exist_ok=True)
    lab.cards(round(79.25 * GIB))
    return lab


@pytest.mark.parametrize("plugin", [NO_PLUGIN, []], ids=["without-plugin", "with-plugin"])
def test_the_report_names_the_test_the_process_the_bytes_and_the_line(lab, plugin):
    untraced = lab.untraced(*PYTEST)
    lab.cards(round(79.25 * GIB))
    env = {"LD_PRELOAD": library(), "ENGINE_LINGER": 200, "GPUTRACE_WAIT": 1 if not plugin else ""}
    traced = lab.untraced(*PYTEST, *plugin, env=env)
    before = parse(lab.gputrace("report", "--format", "json").succeeded().out)
    leak = only(finding for finding in before.findings if finding.kind == "leak")
    assert is_running(leak.pid)
    os.kill(leak.pid, signal.SIGKILL)

    assert (traced.status, traced.outcomes()) == (untraced.status, untraced.outcomes())
    assert len(traced.outcomes()) == 17
    assert (leak.test, leak.bytes, leak.fails) == ("test_audio.py::test_smoke", LEAKED, True)
    assert (leak.site.function, leak.site.file) == (
        "allocate_kv_cache",
        str(lab.path / "engine.py"),
    )
    assert "cuMemAlloc" in (lab.path / "engine.py").read_text().splitlines()[leak.site.line - 1]
    assert (
        only(process for process in before.processes if process.pid == leak.pid).name
        == "EngineCore"
    )
    assert [(test.id, test.leaked_bytes) for test in before.tests if test.leaked_bytes] == [
        (leak.test, LEAKED)
    ]
    assert (before.verdict, before.simulated) == ("findings", True)
    assert before.devices[0].uuid == leak.device

    victims = [finding for finding in before.findings if finding.kind == "oom"]
    assert [victim.bytes for victim in victims] == [REQUEST] + [round(6.13 * GIB)] * 15
    for victim in victims:
        first = victim.holders[0]
        assert (first.test, first.pid, first.bytes) == (leak.test, leak.pid, LEAKED)
        assert (victim.reason, victim.fails, victim.oom.would_have_fitted) == ("leak", False, True)
    assert [victim.test for victim in leak.victims] == [victim.test for victim in victims]
    assert (victims[0].test, victims[0].oom.call) == ("test_compose.py::test_argmax", None)
    if not plugin:
        failures, _, summary = traced.out.partition("= gputrace =")
        assert failures.count("test_audio.py::test_smoke had left 56.03 GiB") == 16
        assert (
            "this memory made test_compose.py::test_argmax and 15 more run out of memory" in summary
        )
        assert "OOM" not in summary

    wait_for_end(leak.pid, "the engine")
    assert parse(lab.gputrace("report", "--format", "json").out) == before
    check = lab.gputrace("check")
    assert check.status == 1
    assert "LEAK  56.03 GiB on GPU 0, left by test_audio.py::test_smoke\n" in check.out


def test_the_gate_fails_the_leaking_test_before_any_victim_runs(lab):
    source = (lab.path / "test_audio.py").read_text()
    lab.write("test_audio.py", source.replace("assert transcribe(engine)", "return"))
    run = lab.gate(None, "-x")
    assert run.outcomes() == [("FAILED", "test_smoke")]
    assert "1 failed, 1 passed in" in run.out
    assert [test.id for test in run.report.tests][-1] == "test_audio.py::test_smoke"
    failure = run.out.partition("= FAILURES =")[2].partition("= gputrace =")[0]
    assert len(failure.splitlines()) <= 25
    for part in ["56.03 GiB", "(EngineCore)", "engine.py:", "allocate_kv_cache", "fix: shut"]:
        assert part in failure


@pytest.mark.slow
def test_the_demo_prints_the_finding_and_writes_the_page(lab):
    lab.remove_driver()
    demo = lab.untraced(ROOT / "scripts" / "demo", timeout=1200).succeeded()
    assert "left by test_audio.py::test_smoke" in demo.out
    assert "allocate_kv_cache" in (ROOT / demo.out.rpartition("report: ")[2].strip()).read_text()
