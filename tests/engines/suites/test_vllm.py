"""What a team's vLLM tests look like. ENGINE_OPTIONS holds more arguments for `LLM`, as JSON."""

import json
import os

from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

ENGINES = []


def start(**more):
    options = {"model": os.environ["MODEL"], "max_model_len": 1024, "enforce_eager": True}
    llm = LLM(**options | json.loads(os.environ["ENGINE_OPTIONS"]) | more)
    ask(llm)
    return llm


def ask(llm):
    (answer,) = llm.generate("The capital of France is", SamplingParams(max_tokens=3))
    assert len(answer.outputs[0].token_ids) == 3


def start_and_stop(work=ask, **more):
    llm = start(**more)
    work(llm)
    llm.llm_engine.engine_core.shutdown()
    del llm
    cleanup_dist_env_and_memory()


def test_sound():
    start_and_stop()


def test_sleeps_and_wakes():
    def doze(llm):
        llm.sleep(level=1)
        llm.wake_up()
        ask(llm)

    start_and_stop(doze)


def test_keeps_engine():
    ENGINES.append(start())


def test_victim():
    start_and_stop()
