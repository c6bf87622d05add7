"""An engine that reads the free memory and will not start, and what only looks like one."""

import re
import sys

import pytest

from harness import GIB, PROGRAMS
from harness.installed import with_cu_installed
from harness.lab import only, short

ENGINE = PROGRAMS / "sized_engine.py"
VLLM_SAYS = (
    "Free memory on device cuda:0 (22.27/79.25 GiB) on startup is less than desired GPU memory"
    " utilization (0.7, 55.48 GiB)."
)
SGLANG_SAYS = "Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.7."
LEAK_THEN_START = f"""
        def test_leaks(): Worker().ask("alloc(60 * GIB)")
        def test_starts():
            subprocess.run([sys.executable, "{ENGINE}", *os.environ["ENGINE"].split()], check=True)
"""


def after_a_leak(lab, engine, **env):
    return lab.plugin(LEAK_THEN_START, "--gputrace-wait=0", env={"ENGINE": engine, **env})


@pytest.mark.parametrize(("name", "words"), [("vllm", VLLM_SAYS), ("sglang", SGLANG_SAYS)])
def test_its_message_alone_shows_a_refusal(lab, name, words):
    run = after_a_leak(lab, name, FRACTION=0.7, TITLE="server", WORDS=words)
    oom = only(run.findings("oom"))
    assert (short(oom.test), oom.reason, oom.oom.call) == ("test_starts", "leak", None)
    assert (short(oom.holders[0].test), oom.oom.would_have_fitted) == ("test_leaks", True)
    assert (oom.oom.budget.engine, oom.oom.budget.fraction) == (name, 0.7)
    assert oom.oom.budget.fraction_source == "message"
    assert "test_suite.py::test_leaks had left" in run.out.partition("= gputrace =")[0]


def test_a_silent_child_is_known_by_its_title_and_its_figures(lab):
    oom = only(after_a_leak(lab, "vllm --gpu-memory-utilization 0.7").findings("oom"))
    assert (short(oom.test), oom.bytes, oom.reason) == ("test_starts", 56 * GIB, "leak")


def test_an_engine_in_the_tests_own_process_is_known_by_its_exception(lab):
    code = f"""
        def test_leaks(): alloc(60 * GIB)
        @pytest.mark.parametrize("again", range(2))
        def test_starts(again):
            free_bytes()
            raise ValueError({VLLM_SAYS!r})
        def test_only_quotes_it():
            free_bytes(), {VLLM_SAYS!r}, 1 / 0
    """
    run = lab.plugin(code, "--gputrace")
    victims = only(run.findings("leak")).victims
    assert [short(victim.test) for victim in victims] == ["test_starts[0]", "test_starts[1]"]
    assert len(run.findings("oom")) == 2


def test_its_stack_serves_as_well_with_no_test_no_collector_and_a_launcher(lab):
    lab.write(
        "vllm/v1/worker/gpu_worker.py", "from cu import *\nstart(); free_bytes(); os._exit(1)"
    )
    code = """
        alloc(60 * GIB)
        subprocess.run([sys.executable, "vllm/v1/worker/gpu_worker.py"])
    """
    script = lab.script(code)
    oom = only(
        lab.preloaded(sys.executable, script, "--gpu_memory_utilization=0.5").findings("oom")
    )
    assert (oom.test, oom.bytes, oom.holders[0].bytes) == (None, 40 * GIB, 60 * GIB)
    fitting = lab.preloaded(sys.executable, script, "--gpu-memory-utilization", "0.2")
    assert fitting.findings("oom") == []


@pytest.mark.parametrize(
    ("engine", "env"),
    [
        ("vllm --gpu-memory-utilization 0.2", {"CRASH": 1}),
        ("sglang --mem-fraction-static 0.95", {"CRASH": 1}),
        ("sglang", {"CRASH": 1, "FRACTION": 0.95}),
        ("vllm --gpu-memory-utilization 0.7", {"TITLE": "server"}),
    ],
    ids=["before-loading", "after-loading", "setting-unseen", "no-known-engine"],
)
def test_an_unrelated_crash_is_no_refusal(lab, engine, env):
    run = after_a_leak(lab, engine, **env)
    assert (run.outcomes(), run.findings("oom")) == ([("FAILED", "test_starts")], [])


def test_a_neighbour_that_frees_between_two_readings_is_named_with_its_lines(lab):
    engine = lab.script(
        """
        open("/proc/self/comm", "w").write("VLLM::Worker")
        start(); before = free_bytes()
        alloc(4 * GIB); print(flush=True); input()
        sys.exit(free_bytes() > before)
        """,
        "engine.py",
    )
    neighbour = f"""
        block = alloc(12 * GIB)
        engine = subprocess.Popen([sys.executable, "{engine}"], stdin=-1, stdout=-1)
        engine.stdout.readline()
        free(block)
        engine.communicate(b"\\n")
    """
    run = with_cu_installed(lab).python(neighbour)
    oom = only(run.findings("oom"))
    assert oom.reason == "freed-meanwhile"
    lines = re.findall(r"(\w+\.py:\d+)", oom.oom.cause)
    assert lines == ["main.py:2", "main.py:5", "engine.py:3", "engine.py:5"]
    assert "freed 12.00 GiB" in oom.oom.cause
    assert "says nothing of --gpu-memory-utilization" in oom.oom.budget.advice


@pytest.mark.parametrize(("reader", "refusals"), [("get_memory", 1), ("free_device_memory", 0)])
def test_with_the_extensible_cache_a_crash_on_a_busy_card_is_no_refusal(lab, reader, refusals):
    lab.write("vllm/platforms/interface.py", f"from cu import *\ndef {reader}(): free_bytes()")
    worker = f"""
        from vllm.platforms.interface import *
        def init_device(): start(), free_bytes(), {reader}(), os._exit(1)
    """
    lab.write("vllm/v1/worker/gpu_worker.py", worker)
    code = "from vllm.v1.worker.gpu_worker import *; init_device()"
    run = lab.python(f"alloc(20 * GIB); subprocess.run([sys.executable, '-c', {code!r}])")
    assert len(run.findings("oom")) == refusals


def test_the_pool_that_one_request_needs_raises_the_lowest_setting(lab):
    words = "(9.00 GiB KV cache is needed, which is larger than the available KV cache memory"
    code = f"""
        def test_starts():
            setting = ["--device-memory-utilization", "0.3"]
            subprocess.run([sys.executable, "{ENGINE}", "vllm", *setting])
            raise ValueError({words!r})
    """
    oom = only(lab.plugin(code, "--gputrace", env={"LEAST_KV": 9}).findings("oom"))
    assert (oom.reason, oom.oom.budget.fraction, oom.oom.budget.boots) == ("setting", 0.3, False)
    assert oom.oom.budget.min_fraction == 0.353
