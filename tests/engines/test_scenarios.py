"""What gputrace says of real engines, beside what they logged. The runs are recorded ones."""

import pytest

from harness import GIB, MIB
from harness.lab import only, short

LEAKS = ["vllm-leak", "vllm-in-process", "vllm-fixed-cache"]
SOUND = ["vllm-sleep", "vllm-graphs", "vllm-servers", "vllm-two-ranks"]
SERVED = ["sglang-idle", "sglang-loaded", "sglang-graphs", "sglang-stage"]
# The engines log their sizes in hundredths of a GiB, and SGLang its keys and values apart.
LOGGED_TO = GIB // 100


def scenarios(*names):
    return pytest.mark.parametrize("scenario", names)


def booted(ran):
    return [engine for engine in ran.report.engines if engine.budget.boots]


def gib(size):
    return round(size / GIB, 2)


def is_logged(size, logged, share):
    return any(abs(size - theirs) <= max(theirs * share, LOGGED_TO) for theirs in logged)


@scenarios(*LEAKS, *SOUND, *SERVED, "sglang-leak", "vllm-reap", "sglang-pair")
def test_the_pool_and_the_weights_are_those_of_the_engines_own_log(ran):
    assert booted(ran), ran
    for engine in booted(ran):
        assert is_logged(engine.breakdown.kv_bytes, ran.log.kv, 0.005), engine.breakdown
        assert is_logged(engine.breakdown.weights_bytes, ran.log.weights, 0.05), engine.breakdown
        assert engine.breakdown.other_bytes == 0
        assert engine.budget.kv_bytes == engine.breakdown.kv_bytes


@scenarios(*LEAKS, *SOUND, *SERVED, "sglang-leak", "vllm-reap")
def test_a_setting_that_ran_well_is_never_called_wrong(ran):
    assert booted(ran), ran
    for budget in [engine.budget for engine in booted(ran)]:
        assert budget.fits
        assert budget.min_fraction <= budget.fraction <= budget.max_fraction
        assert budget.advice.startswith(f"{budget.option} {budget.fraction:.2f}"[:-1])
        assert " works; " in budget.advice


@scenarios(*SERVED)
def test_sglang_serves_its_request(ran):
    assert (ran.log.steps, ran.report.verdict) == (["booted", "served"], "clean")


@scenarios(*LEAKS)
def test_the_test_that_keeps_its_engine_fails_and_its_victim_is_explained(ran):
    expected = {"test_sound": "PASSED", "test_keeps_engine": "FAILED", "test_victim": "FAILED"}
    assert ran.log.tests == expected
    assert ran.blamed() == {"test_keeps_engine"}
    starters = [short(engine.started_by) for engine in ran.report.engines]
    assert sorted(starters) == sorted(expected)
    oom = only(ran.findings("oom"))
    assert (short(oom.test), oom.reason, oom.oom.is_under_cause) == ("test_victim", "leak", True)
    cause = only(finding for finding in ran.report.findings if finding.victims)
    assert (short(cause.test), cause.fails) == ("test_keeps_engine", True)
    assert "::test_keeps_engine had left" in ran.log.sections["test_victim"]


@scenarios("sglang-leak")
def test_a_victim_that_kills_the_runner_is_still_explained(ran):
    oom = only(ran.findings("oom"))
    assert ran.blamed() == {"test_keeps_engine"}
    assert (short(oom.test), oom.reason, oom.oom.is_under_cause) == ("test_victim", "leak", True)
    assert {engine.budget.fraction for engine in booted(ran)} == {0.724}


@scenarios("vllm-in-process")
def test_an_engine_in_the_runners_process_is_held_by_the_tests_variable(ran):
    leaks = [finding for finding in ran.report.findings if finding.fails]
    assert leaks[0].bytes == booted(ran)[-1].breakdown.kv_bytes
    assert all("test_vllm.ENGINES[0]" in leak.held_by[0] for leak in leaks)
    assert len({engine.pid for engine in ran.report.engines}) == 1


@scenarios("vllm-reap")
def test_with_reaping_the_victim_passes(ran):
    assert ran.log.tests == {"test_keeps_engine": "FAILED", "test_victim": "PASSED"}
    assert (ran.blamed(), ran.findings("oom")) == ({"test_keeps_engine"}, [])


@scenarios(*SOUND)
def test_a_sound_suite_is_clean(ran):
    assert set(ran.log.tests.values()) == {"PASSED"}
    assert [finding.message for finding in ran.report.findings if finding.urgent] == []
    assert ran.report.verdict == "clean"


@scenarios("vllm-leak", "vllm-sleep", "vllm-graphs")
def test_vllms_default_is_the_whole_card_and_its_buffers_are_no_weights(ran):
    parts, budget = booted(ran)[0].breakdown, booted(ran)[0].budget
    assert (budget.fraction, budget.recommended_fraction) == (1.0, 1.0)
    assert budget.has_extensible_kv_cache
    assert (gib(parts.weights_bytes), parts.kv_bytes // GIB) == (0.25, 77)
    assert 32 * MIB < parts.buffers_bytes < 320 * MIB


@scenarios("vllm-sleep")
def test_waking_adds_nothing_to_a_tests_peak(ran):
    assert ran.test("test_sleeps_and_wakes").peak_bytes < 79 * GIB


@scenarios("vllm-fixed-cache")
def test_the_fixed_cache_refuses_before_it_loads(ran):
    assert {engine.budget.fraction for engine in ran.report.engines} == {0.92}
    assert "it wanted 73.60 GiB with the setting 0.92" in only(ran.findings("oom")).message


@scenarios("vllm-servers")
def test_a_servers_setting_is_read_under_its_other_name(ran):
    budgets = [engine.budget for engine in ran.report.engines]
    assert [(it.fraction, it.fraction_source) for it in budgets] == [(0.45, "command-line")] * 2
    starters = [engine.started_by for engine in ran.report.engines]
    assert starters == ["the class fixture `server`", "`setUpClass` of TestSetUpClass"]


@scenarios("vllm-two-ranks")
def test_each_rank_is_an_engine_on_its_own_card(ran):
    assert len({engine.device for engine in ran.report.engines}) == len(ran.report.engines) == 2


@pytest.mark.parametrize(
    ("scenario", "has_graphs"),
    [("vllm-graphs", True), ("sglang-graphs", True), ("vllm-leak", False), ("sglang-idle", False)],
)
def test_graphs_take_memory_only_if_they_are_on(ran, has_graphs):
    assert (booted(ran)[0].breakdown.graphs_bytes > 0) == has_graphs


@scenarios("sglang-idle", "sglang-refused", "sglang-stage-high")
def test_sglangs_sites_are_its_own_lines(ran):
    engine = only(ran.report.engines)
    sites = [*ran.process(engine.pid).tensor_sites, *ran.findings("oom")]
    assert len(sites) > 5
    assert all("/sglang/" in it.site.file for it in sites), [it.site for it in sites]


@scenarios("sglang-idle")
def test_without_load_sglangs_own_margin_is_kept(ran):
    budget = ran.budget()
    assert (budget.fraction, budget.min_fraction, budget.recommended_fraction) == (
        0.97,
        0.652,
        0.72,
    )
    assert 0.97 <= budget.max_fraction < 0.99
    assert "gputrace saw SGLang under no real load" in budget.advice


@scenarios("sglang-loaded")
def test_under_load_the_measured_batch_decides(ran):
    budget = ran.budget()
    assert (budget.fraction, "no real load" in budget.advice) == (0.81, False)
    assert 0.9 < budget.recommended_fraction < budget.max_fraction


@scenarios("sglang-refused")
def test_a_refusal_is_found_with_no_message_and_no_setting_in_sight(ran):
    oom = only(ran.findings("oom"))
    assert (oom.reason, oom.oom.call, ran.log.steps) == ("setting", None, [])
    assert (oom.oom.budget.fraction, oom.oom.budget.fraction_source) == (0.651, "refusal")
    assert "raise it to 0.72" in oom.fix


@scenarios("sglang-refused", "sglang-stage-high", "sglang-stage-low", "sglang-pair")
def test_the_run_fails_when_sglang_kills_its_program_for_want_of_memory(ran):
    assert (only(ran.findings("oom")).fails, ran.report.verdict) == (True, "findings")


@scenarios("sglang-stage-high")
def test_beside_another_stage_a_high_setting_fails_at_the_first_request(ran):
    oom = only(ran.findings("oom"))
    assert (ran.log.steps, oom.reason, oom.oom.budget.fraction) == (["booted"], "setting", 0.98)
    assert "lower it to 0.89" in oom.fix


@scenarios("sglang-stage-low")
def test_beside_another_stage_a_low_setting_does_not_boot(ran):
    oom = only(ran.findings("oom"))
    assert (ran.log.steps, oom.reason, oom.oom.budget.min_fraction) == ([], "setting", 0.825)
    assert "raise it to 0.86" in oom.fix


@scenarios("sglang-stage")
def test_beside_another_stage_the_breakdown_and_the_range(ran):
    budget = ran.budget()
    assert (ran.log.steps, budget.fraction, budget.min_fraction) == (
        ["booted", "served"],
        0.87,
        0.825,
    )
    sizes = [budget[f"{name}_bytes"] for name in ("free_before_load", "weights", "kv", "slack")]
    assert [round(size / GIB, 1) for size in sizes] == [20.7, 17.1, 0.9, 2.7]


@scenarios("sglang-pair")
def test_two_engines_on_one_card_are_planned_together(ran):
    first, second = ran.report.engines
    assert (first.follows_another, second.follows_another) == (False, True)
    assert (first.budget.fits, second.budget.fits) == (True, False)
    assert "with SGLang at" in second.budget.advice
    assert first.budget.recommended_fraction < second.budget.recommended_fraction


@scenarios("llama-sound")
def test_llamas_parts_are_named_and_are_those_of_its_log(ran):
    sizes = {}
    for site in ran.process().sites:
        sizes[site.purpose] = sizes.get(site.purpose, 0) + site.bytes_at_peak
    assert sorted(sizes) == ["KV cache", "compute buffers", "weights"]
    assert sizes["KV cache"] == only(ran.log.kv) == 128 * MIB
    assert abs(sizes["weights"] - only(ran.log.weights)) < MIB // 100


@scenarios("llama-long-context")
def test_llama_is_told_to_shorten_its_context_or_offload_less(ran):
    oom = only(ran.findings("oom"))
    assert (oom.purpose, oom.bytes, only(oom.holders).purpose) == ("KV cache", 32 * GIB, "weights")
    assert "about 607744 tokens (-c" in oom.fix
    assert "-ngl" in oom.fix


@scenarios("llama-full-context")
def test_a_context_on_the_card_that_stays_full(ran):
    pool = only(ran.findings("pool-full")).full_pool
    assert (pool.held_tokens, pool.capacity_tokens, pool.failed_calls) == (912, 1024, 2)
    assert "KV cache" in {site.purpose for site in ran.process().sites}
