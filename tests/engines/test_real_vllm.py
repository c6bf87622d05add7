"""Real vLLM at its default settings, under the gate, installed outside the checkout."""

import pytest

import test_scenarios as checks
from outcome import Outcome, make
from scenarios import SCENARIOS

pytestmark = pytest.mark.slow


def test_the_test_that_keeps_its_engine_fails_and_its_victim_is_explained(lab):
    ran = Outcome(lab, make(SCENARIOS["vllm-leak"], lab.path / "run"))
    checks.test_the_test_that_keeps_its_engine_fails_and_its_victim_is_explained(ran)
    checks.test_the_pool_and_the_weights_are_those_of_the_engines_own_log(ran)
    checks.test_a_setting_that_ran_well_is_never_called_wrong(ran)


def test_with_reaping_the_victim_passes(lab):
    ran = Outcome(lab, make(SCENARIOS["vllm-reap"], lab.path / "run"))
    checks.test_with_reaping_the_victim_passes(ran)
