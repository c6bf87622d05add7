"""Starts an SGLang engine for each fraction in the arguments, and then has each serve a prompt.

ENGINE_OPTIONS holds more arguments for `Engine`, as JSON, and PROMPT_TOKENS the prompt's length.
STAGE_GIB is taken first, as by another stage of a pipeline on the same card.
"""

import json
import os
import sys

import sglang
import torch


def start(fraction=None):
    options = {
        "model_path": os.environ["MODEL"],
        "mem_fraction_static": fraction,
        "host": "127.0.0.1",
        "log_level": "info",
        "attention_backend": "triton",
        "sampling_backend": "pytorch",
        "disable_cuda_graph": True,
    }
    return sglang.Engine(**options | json.loads(os.environ["ENGINE_OPTIONS"]))


def ask(engine):
    prompt = [100] * int(os.environ.get("PROMPT_TOKENS", 2))
    sampling = {"max_new_tokens": 2, "temperature": 0, "ignore_eos": True}
    answer = engine.generate(input_ids=prompt, sampling_params=sampling)
    assert answer["meta_info"]["completion_tokens"] == 2


if __name__ == "__main__":
    if size := float(os.environ.get("STAGE_GIB", 0)):
        stage = torch.empty(int(size * 2**30), dtype=torch.uint8, device="cuda")
    engines = [start(fraction) for fraction in [*map(float, sys.argv[1:])] or [None]]
    print("booted", flush=True)
    for engine in engines:
        ask(engine)
    print("served", flush=True)
    engines[0].shutdown()
