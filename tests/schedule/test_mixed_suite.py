"""A whole suite, from its serial run through its plan to its scheduled run."""

import pytest

from harness import GIB
from harness.lab import ON_CARD, parse
from harness.scheduling import (
    attempts,
    copy_mixed_suite,
    measure,
    scheduled,
    share_a_card,
    two_cards,
)


def assert_sound(run):
    assert run.status == 0, run
    assert run.findings("oom") == []
    assert [test.id for test in attempts(run) if test.attempt > 1] == []
    assert [test.id for test in attempts(run) for card in test.cards if card.has_outgrown] == []


@pytest.mark.driver
def test_a_suite_that_overfills_the_cards_under_xdist_passes_when_scheduled(lab):
    copy_mixed_suite(lab)
    if not ON_CARD:
        two_cards(lab)
    cards = parse(lab.gputrace("ps", "--format=json").out).devices
    lab.env["UNIT"] = str(min(card.total_bytes for card in cards) // 24 >> 21 << 21)
    lab.env["PACE"] = "0.1"
    plan = measure(lab, None)
    # With all workers on the first card, any two of these are too much.
    plain = lab.plugin(None, "-n6", "--gputrace", "-ktest_large", env={"PACE": 1})
    assert "parallel" in [finding.reason for finding in plain.findings("oom")]

    run = scheduled(lab, None, 6, "--gputrace-fail", env={"PACE": 0.3, "SEED": 1})
    assert_sound(run)
    tests = attempts(run)
    assert len(tests) >= len(plan.tests) - 1
    assert any(share_a_card(one, other) for one in tests for other in tests)
    used = {card.device for test in tests for card in test.cards}
    assert len(used) == min(6, sum(card.is_visible for card in cards))
    for engine in attempts(run, "test_engine[vllm]") + attempts(run, "test_engine[sglang]"):
        assert not any(share_a_card(engine, other) for other in tests)
    assert len({test.worker for test in tests if "test_with_model" in test.id}) == 1
    assert f"schedule: 6 workers ran {len(tests)} tests in " in run.out


@pytest.mark.slow
def test_pytorch_tests_are_booked_for_an_empty_cache_and_give_theirs_back(lab):
    """scripts/bench-schedule runs twenty such shuffles."""
    copy_mixed_suite(lab, with_torch=True)
    two_cards(lab)
    lab.env["PACE"] = "0.1"
    entry = measure(lab, None).tests["test_torch.py::test_grows_within_a_warm_cache"]
    assert (entry.peak_mib, entry.cache_mib) == ([5 * 1024], [4 * 1024])
    run = scheduled(lab, None, 6, env={"SEED": 2})
    assert_sound(run)
    assert attempts(run, "test_grows_within_a_warm_cache")[0].cards[0].needed_bytes == 9 * GIB
    caches = [on.pytorch for it in run.report.processes for on in it.devices if on.pytorch]
    assert {cache.reserved_bytes for cache in caches} == {0}
