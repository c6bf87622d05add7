"""`gputrace budget`, from figures and from the runs of an engine that follows the formulas."""

import sys

import pytest

from harness import GIB, MIB, PROGRAMS
from harness.lab import only, parse

SGLANG = ["--engine", "sglang", "--free-before-load", "20.7GiB", "--weights", "17.1GiB"]
OPTIONS = {
    "vllm": "--gpu-memory-utilization",
    "sglang": "--mem-fraction-static",
    "tensorrt-llm": "--kv_cache_free_gpu_memory_fraction",
}
ENGINE = PROGRAMS / "sized_engine.py"
# With the engine's context and its buffers for communication, that leaves 20.7 of 24 GiB.
STAGE = round(3.3 * GIB) - 2 * 512 * MIB - 64 * MIB


def budget(lab, *arguments):
    return parse(lab.gputrace("budget", *arguments, "--format=json").succeeded().out)


def gib(size):
    return round(size / GIB, 2)


def serve(lab, name, fraction, **options):
    return lab.run(sys.executable, ENGINE, name, OPTIONS[name], fraction, **options)


@pytest.fixture
def stage(lab):
    """A card with another stage of the pipeline on it."""
    lab.cards(24 * GIB)
    code = f"from cu import *; alloc({STAGE}); print(flush=True); sys.stdin.read()"
    with lab.background(sys.executable, "-c", code) as process:
        yield process


def test_a_shared_card_from_its_figures(lab):
    good, low = (budget(lab, *SGLANG, "--fraction", f) for f in ("0.87", "0.70"))
    assert (good.boots, gib(good.kv_bytes), gib(good.slack_bytes)) == (True, 0.91, 2.69)
    assert (low.boots, low.kv_bytes, low.min_fraction) == (False, 0, 0.827)
    assert "raise it to 0.86" in low.advice
    assert budget(lab, *SGLANG, "--fraction", "87%") == good
    assert not budget(lab, *SGLANG, "--fraction", "0.826").boots

    known = [*SGLANG, "--graphs=1.5GiB", "--transients=100MiB", "--fraction=0.95"]
    high = budget(lab, *known)
    assert (high.boots, high.fits, high.max_fraction, high.assumptions) == (True, False, 0.922, [])
    text = lab.gputrace("budget", *known).succeeded().out
    assert "0.95 leaves too little slack: lower it to 0.90; 0.827 to 0.922 works" in text
    assert "KV = 20.70 GiB free x 0.95 - 17.10 GiB weights = 2.57 GiB" in text
    assert [row.fraction for row in high.table] == [0.8, 0.827, 0.9, 0.922, 0.95]


def test_the_other_formulas(lab):
    card = ["--total=80GiB", "--free-before-load=70GiB", "--weights=20GiB"]
    card += ["--graphs=1GiB", "--transients=3GiB"]
    vllm = budget(lab, "--engine=vLLM", *card, "--fraction=0.5")
    assert (vllm.kv_bytes, vllm.slack_bytes) == (16 * GIB, 34 * GIB)
    assert (vllm.min_fraction, vllm.max_fraction) == (0.301, 0.875)
    assert not budget(lab, "--engine=vllm", *card, "--fraction=0.9").boots
    tensorrt = budget(lab, "--engine=trtllm", *card, "--fraction=0.5")
    assert (tensorrt.engine, tensorrt.kv_bytes) == ("tensorrt-llm", 23 * GIB)


def test_the_extensible_cache_keeps_its_own_margin_and_checks_no_share(lab):
    card = ["--engine=vllm", "--total=80GiB", "--free-before-load=40GiB", "--weights=20GiB"]
    card += ["--transients=4GiB", "--graphs=1GiB", "--extensible-kv-cache"]
    found = budget(lab, *card)
    assert (found.fraction, found.kv_bytes, found.max_fraction) == (1.0, 12 * GIB, 1.0)
    assert budget(lab, *card, "--fraction=0.4").kv_bytes == 7 * GIB
    assert (found.min_fraction, budget(lab, *card, "--min-kv=7GiB").min_fraction) == (0.313, 0.4)
    assert "no setting works" in budget(lab, *card, "--min-kv=13GiB").advice


@pytest.mark.parametrize("name", OPTIONS)
def test_advice_says_so_if_the_engine_has_never_run_under_gputrace(lab, name):
    advice = budget(lab, "--engine", name, "--total=24GiB", "--weights=3GiB").advice
    assert ("has never run under gputrace" in advice) == (name == "tensorrt-llm")


@pytest.mark.parametrize("name", OPTIONS)
def test_weights_larger_than_the_card_get_the_shortfall(lab, name):
    figures = ["--engine", name, "--total=24GiB", "--weights=30GiB"]
    found = budget(lab, *figures)
    assert (found.boots, found.min_fraction, found.shortfall_bytes) == (False, None, 6 * GIB)
    text = lab.gputrace("budget", *figures).succeeded().out
    assert "no setting works" in text
    assert "6.00 GiB short" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([*SGLANG, "--fraction=87"], "did you mean 0.87 or 87%?"),
        ([*SGLANG, "--fraction=0,87"], "such as 0.87 or 87%"),
        ([*SGLANG, "--fraction=nan"], "such as 0.87 or 87%"),
        ([*SGLANG, "--fraction", "-0.5"], "above 0"),
        ([*SGLANG, "--fraction=.8", "--fraction=.9"], "2 times for 1 engine"),
        ([*SGLANG, "--total=20GiB"], "is more than --total"),
        (["--engine=tgi", "--total=1g", "--weights=1m"], "vllm, sglang, tensorrt-llm"),
        (["--total=1g", "--weights=1m"], "--engine is missing"),
        (["--engine=vllm", "--total=1g"], "--weights is missing"),
        (["--engine=vllm", "--weights=1g"], "--free-before-load or --total"),
        (["--engine=vllm", "--total=80GiB", "--weights=17.1"], "give each size its unit"),
    ],
)
def test_bad_figures_get_a_message(lab, arguments, words):
    refused = lab.gputrace("budget", *arguments)
    assert (refused.status, refused.out) == (2, "")
    assert words in refused.err


@pytest.mark.parametrize(
    ("name", "fraction", "has_booted"),
    [
        ("sglang", 0.92, True),
        ("sglang", 0.98, False),
        ("sglang", 0.7, False),
        ("vllm", 0.92, False),
        ("vllm", 0.75, False),
    ],
)
def test_the_setting_from_the_first_failure_boots_and_serves(
    lab, stage, name, fraction, has_booted
):
    failed = serve(lab, name, fraction)
    assert (failed.status, "ready" in failed.out, "served" in failed.out) == (1, has_booted, False)
    oom, advised = only(failed.findings("oom")), budget(lab, failed.directory)
    assert oom.reason == ("tenant" if (name, fraction) == ("vllm", 0.92) else "setting")
    assert (advised.fraction, advised.fraction_source) == (fraction, "command-line")
    assert (gib(advised.free_before_load_bytes), advised.fits) == (20.7, False)
    assert oom.oom.budget.recommended_fraction == advised.recommended_fraction
    assert advised.advice in failed.err
    assert "served" in serve(lab, name, advised.recommended_fraction).succeeded().out


@pytest.mark.parametrize("name", ["vllm", "tensorrt-llm"])
def test_a_batch_that_the_engine_did_not_profile_is_not_taken_out_of_its_pool(lab, name):
    failed = serve(lab, name, 0.98, env={"BATCH": 4})
    oom, advised = only(failed.findings("oom")), budget(lab, failed.directory)
    assert (oom.reason, advised.fits) == ("setting", False)
    assert abs(advised.kv_bytes - advised.engines[0].breakdown.kv_bytes) < MIB
    assert "served" in serve(lab, name, advised.recommended_fraction, env={"BATCH": 4}).out
    other = lab.gputrace("budget", failed.directory, "--engine=sglang")
    assert (other.status, "has no SGLang; it has" in other.err) == (2, True)


def test_two_engines_with_the_same_wrong_setting_are_two_problems(lab):
    script = "; ".join(f"python {ENGINE} {name} {OPTIONS[name]} 0.1" for name in ("vllm", "sglang"))
    found = lab.run("sh", "-c", script).findings("oom")
    assert [(it.reason, it.oom.is_under_cause) for it in found] == [("setting", False)] * 2


@pytest.mark.parametrize(
    ("name", "fraction"), [("sglang", 0.87), ("vllm", 0.84), ("tensorrt-llm", 0.6)]
)
def test_an_engine_is_broken_down_and_its_unseen_setting_worked_out(lab, stage, name, fraction):
    run = lab.run(sys.executable, ENGINE, name, env={"FRACTION": fraction}).succeeded()
    engine = only(run.report.engines)
    parts, found = engine.breakdown, engine.budget
    assert (engine.engine, run.findings("oom")) == (name, [])
    assert (found.fraction, found.fraction_source, found.fits) == (fraction, "pool", True)
    assert abs(found.kv_bytes - parts.kv_bytes) < 16
    assert (gib(parts.weights_bytes), parts.graphs_bytes) == (17.1, 1536 * MIB)
    assert (parts.communication_bytes, parts.transients_bytes) == (64 * MIB, 600 * MIB)
    assert parts.other_bytes == 0
    assert parts.already_taken_bytes + (parts.overhead_bytes or 0) == STAGE + GIB
    assert sum(size or 0 for size in parts.values()) == 24 * GIB
    assert "least headroom" in lab.gputrace("report", run.directory).out
    assert budget(lab, run.directory, "--fraction=83%").kv_bytes != found.kv_bytes


def test_users_rules_name_an_engine_and_its_parts_and_the_rest_is_other(lab):
    code = """
        def read_shards(): alloc(10 * GIB)
        def make_pages(): alloc(20 * GIB)
        start(); free_bytes(); read_shards(); free_bytes(); make_pages(); alloc(GIB)
    """
    script = lab.script(code, "served.py")
    unknown = lab.run(sys.executable, script)
    assert unknown.report.engines == []
    assert "engine-rules" in lab.gputrace("budget", unknown.directory).err

    named = lab.run(sys.executable, script, env={"GPUTRACE_ENGINE_RULES": "sglang = served.py"})
    assert (only(named.report.engines).breakdown.other_bytes, named.findings("oom")) == (
        31 * GIB,
        [],
    )

    rules = ["sglang = served.py", "weights = served.py:read_*", "kv = *:make_pages"]
    lab.write("pyproject.toml", f"[tool.gputrace]\nengine-rules = {rules}\n")
    parts = only(lab.run(sys.executable, script).report.engines).breakdown
    assert (parts.weights_bytes, parts.kv_bytes, parts.other_bytes) == (10 * GIB, 20 * GIB, GIB)

    lab.write("pyproject.toml", "[tool.gputrace]\nengine-rules = ['wieghts = a.py']\n")
    assert "is none of weights, kv, graphs" in lab.run("true").err


def test_engines_that_share_a_card_get_settings_that_hold_together(lab):
    lab.cards(48 * GIB)
    both = lab.script(f"""
        options, started = {OPTIONS}, []
        for name, fraction in zip(["sglang", "vllm"], sys.argv[1:]):
            command = [sys.executable, "{ENGINE}", name, options[name], fraction]
            started.append(subprocess.Popen(command, stdin=-1, stdout=-1))
            started[-1].stdout.readline()
        say(served=[b"served" in engine.communicate()[0] for engine in reversed(started)])
    """)
    failed = lab.run(sys.executable, both, 0.55, 0.35)
    assert failed.said.served == [False, True]
    figures = ["--total=48GiB", "--free-before-load=47.4GiB", "--engine=sglang", "--engine=vllm"]
    for source in [failed.directory], [*figures, "--weights=17.1GiB"]:
        first, second = budget(lab, *source).engines
        assert f"with vLLM at {second.recommended_fraction}" in first.advice
        settings = first.recommended_fraction, second.recommended_fraction
        assert lab.run(sys.executable, both, *settings).said.served == [True, True]
    assert "do not fit together" in budget(lab, *figures, "--weights=24GiB").advice
    crowded = lab.gputrace("budget", *figures, "--weights=17.1GiB", "--fraction=0.9").out
    assert "cannot work beside the engines before it" in crowded
    assert "does not boot; recommended once the others change" in crowded
