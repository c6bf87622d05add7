"""Real engines boot at the settings that `gputrace budget` gives, and not just below the lowest.

These take too long for CI. `scripts/engines --ranges` runs them.
"""

from dataclasses import replace

import pytest

from harness import MIB
from outcome import RECORDED, Outcome, make
from scenarios import GATE, SCENARIOS, sglang

# One request of 1,024 tokens, in blocks of 16 with one to spare: 30 layers of 3 heads of 64.
LONGEST_REQUEST = (1024 + 16) * 30 * 3 * 64 * 2 * 2


def settings(budget):
    """Each with whether it should boot."""
    ends = [budget.min_fraction, budget.recommended_fraction, budget.max_fraction]
    return {round(budget.min_fraction - 0.001, 3): False} | dict.fromkeys(ends, True)


def recorded(lab, scenario):
    return Outcome(lab, RECORDED / scenario)


@pytest.mark.parametrize("scenario", ["vllm-leak", "vllm-fixed-cache"])
def test_vllm(lab, scenario):
    budget = recorded(lab, scenario).budget(f"--min-kv={LONGEST_REQUEST}").engines[0]
    expected = settings(budget)
    variables = {"FRACTIONS": " ".join(map(str, expected))}
    each = replace(
        SCENARIOS[scenario], command=f"{GATE} test_vllm_settings.py", variables=variables
    )
    ran = Outcome(lab, make(each, lab.path / "settings"))
    print(scenario, expected)
    assert ran.log.tests == {
        f"test_boots[{fraction}]": "PASSED" if boots else "FAILED"
        for fraction, boots in expected.items()
    }
    assert [oom.reason for oom in ran.findings("oom")] == ["setting"]


@pytest.mark.parametrize("scenario", ["sglang-idle", "sglang-stage"])
def test_sglang(lab, scenario):
    base = SCENARIOS[scenario]
    budget = recorded(lab, scenario).budget()
    for fraction, boots in settings(budget).items():
        # The lowest setting's pool holds only a few tokens.
        short = {"PROMPT_TOKENS": "2"} if fraction <= budget.min_fraction else {}
        one = sglang(fraction, shape=base.shape, variables=base.variables | short)
        steps = Outcome(lab, make(one, lab.path / str(fraction))).log.steps
        print(scenario, fraction, steps)
        assert steps == (["booted", "served"] if boots else []), fraction


@pytest.mark.parametrize("scenario", ["sglang-pair"])
def test_two_engines_on_one_card(lab, scenario):
    fractions = [one.recommended_fraction for one in recorded(lab, scenario).budget().engines]
    both = sglang(*fractions, shape=SCENARIOS[scenario].shape, variables={"PROMPT_TOKENS": "4000"})
    ran = Outcome(lab, make(both, lab.path / "both"))
    print(scenario, fractions, [size // MIB for size in ran.log.kv])
    assert ran.log.steps == ["booted", "served"]


@pytest.mark.parametrize("scenario", ["llama-long-context"])
def test_llama(lab, scenario):
    (oom,) = recorded(lab, scenario).findings("oom")
    tokens = oom.fix.partition("about ")[2].split()[0]
    shorter = SCENARIOS[scenario].command.replace("1048576", tokens)
    ran = Outcome(lab, make(replace(SCENARIOS[scenario], command=shorter), lab.path / "shorter"))
    assert (ran.findings("oom"), len(ran.log.kv)) == ([], 1)
