"""The runs of real engines that `scripts/engines` makes, and that `recorded/` keeps."""

from dataclasses import replace

from harness.engines import Scenario

# With -rA, pytest also shows the engine's log for the tests that pass.
GATE = "python -m pytest -q -rA --tb=short -p no:cacheprovider --gputrace-fail"
LEAK = "test_vllm.py -k 'sound or keeps or victim'"
VLLM = Scenario("vllm", "80GiB", f"{GATE} test_vllm.py::test_sound")
FIXED = {"enable_extensible_kv_cache": False}

LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
# These make 17.1 GiB of weights, and leave 20.7 GiB free before they load.
WEIGHTS_17 = LLAMA_8B | {"num_hidden_layers": 37, "vocab_size": 132096}
STAGE = {"STAGE_GIB": "2.3"}
# SGLang's prefill graphs call the runtime that cuda-bindings links statically, which needs a card.
DECODE_GRAPHS = {
    "disable_cuda_graph": False,
    "disable_prefill_cuda_graph": True,
    "cuda_graph_max_bs_decode": 4,
}
FULL_BATCH = {"PROMPT_TOKENS": "4000"}


def sglang(*fractions, shape=LLAMA_8B, **more):
    command = " ".join(["python sglang_engine.py", *map(str, fractions)])
    return Scenario("sglang", "24GiB", command, shape=shape, **more)


def llama(cards, arguments):
    command = f"llama-completion -m wide.gguf -ngl 99 --fit off -no-cnv -p hi -n 2 {arguments}"
    return Scenario("llama.cpp", cards, command)


SCENARIOS = {
    "vllm-leak": replace(VLLM, command=f"{GATE} {LEAK}"),
    "vllm-reap": replace(VLLM, command=f"{GATE} --gputrace-reap test_vllm.py -k 'keeps or victim'"),
    "vllm-in-process": replace(
        VLLM, command=f"{GATE} {LEAK}", variables={"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    ),
    "vllm-fixed-cache": replace(VLLM, command=f"{GATE} {LEAK}", options=FIXED),
    "vllm-sleep": replace(
        VLLM, command=f"{GATE} test_vllm.py -k sleeps", options={"enable_sleep_mode": True}
    ),
    "vllm-graphs": replace(
        VLLM,
        options={
            "enforce_eager": False,
            "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
            "max_num_seqs": 8,
        },
    ),
    "vllm-servers": replace(VLLM, command=f"{GATE} test_vllm_server.py"),
    "vllm-two-ranks": replace(
        VLLM,
        cards="2x24GiB",
        options={"tensor_parallel_size": 2, "disable_custom_all_reduce": True},
        variables={"VLLM_ALLREDUCE_USE_SYMM_MEM": "0", "VLLM_ALLREDUCE_USE_FLASHINFER": "0"},
        shape=LLAMA_8B | {"num_hidden_layers": 4},
    ),
    # An SGLang that cannot load kills pytest too, so its log must not wait in pytest's capture.
    "sglang-leak": replace(sglang(), command=f"{GATE} -s test_sglang.py"),
    "sglang-idle": sglang(0.97),
    "sglang-refused": sglang(0.6),
    "sglang-loaded": sglang(0.81, variables=FULL_BATCH),
    "sglang-graphs": sglang(0.87, options=DECODE_GRAPHS),
    "sglang-stage-high": sglang(0.98, shape=WEIGHTS_17, variables=STAGE | FULL_BATCH),
    "sglang-stage-low": sglang(0.7, shape=WEIGHTS_17, variables=STAGE | FULL_BATCH),
    "sglang-stage": sglang(0.87, shape=WEIGHTS_17, variables=STAGE | FULL_BATCH),
    "sglang-pair": sglang(0.7, 0.7, shape=LLAMA_8B | {"num_hidden_layers": 8}),
    "llama-sound": llama("24GiB", "-c 4096"),
    "llama-long-context": llama("24GiB", "-c 1048576"),
    "llama-full-context": Scenario(
        "llama.cpp", "24GiB", "./llama_client tiny.gguf 512 400 512 512"
    ),
}
