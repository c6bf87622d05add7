"""Installs a real inference engine, and runs one scenario with it on the simulator."""

import dataclasses
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import PROGRAMS, ROOT, outside
from harness.neutral import DISGUISE, UNSHARE, copy_gputrace, ensure_neutral

SUITES = ROOT / "tests" / "engines" / "suites"
PACKAGES = {"vllm": "vllm==0.35.0", "sglang": "sglang==0.5.23"}
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER = ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]

# Every engine stays on loopback, downloads nothing and reports no usage.
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "SGLANG_PYSPY_DUMP_BEFORE_CRASH": "0",
    "SGLANG_CUDA_COREDUMP_BEFORE_CRASH": "0",
}


@dataclasses.dataclass(frozen=True)
class Scenario:
    engine: str
    cards: str
    command: str
    # More arguments for the engine's constructor.
    options: dict = dataclasses.field(default_factory=dict)
    variables: dict = dataclasses.field(default_factory=dict)
    # Changes to the small model's configuration. The engine then has no weights file to read.
    shape: dict = dataclasses.field(default_factory=dict)


def run(scenario, out, *, neutral=False):
    """Leaves `run.gtpack` and `output.txt` in `out`. A neutral run does not name this machine."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch)
        root = Path("/opt") if neutral else stage
        links = _lay_out(scenario, stage)
        steps = [DISGUISE] if neutral else []
        steps += [
            f"{root}/python/bin/python3 -m venv --without-pip {root}/venv",
            f"rm -r {root}/venv/lib && ln -s {root}/engine/lib {root}/venv/lib",
            f"cd {root}/work",
            f"gputrace run --dir run --simulate {scenario.cards} -- {scenario.command} || :",
            "gputrace pack run -o ../out/run.gtpack",
        ]
        (stage / "trace.sh").write_text("\n".join(steps))
        for name, target in links.items():
            (stage / name).mkdir() if neutral else (stage / name).symlink_to(target)
        command = ["sh", "-eu", stage / "trace.sh"]
        if neutral:
            mounts = [["mount", "--bind", str(links[name]), str(stage / name)] for name in links]
            mounts += [
                ["mount", "--rbind", scratch, "/opt"],
                ["exec", "sh", "-eu", "/opt/trace.sh"],
            ]
            command = [*UNSHARE, "sh", "-euc", "\n".join(map(shlex.join, mounts))]
        with (out / "output.txt").open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            subprocess.run(command, env=_variables(scenario, root), cwd="/", check=True, **streams)
        if neutral:
            ensure_neutral(stage / "out", scratch)
        shutil.copy(stage / "out" / "run.gtpack", out)


def _lay_out(scenario, stage):
    """Fills the stage, and gives the large folders that belong in it too."""
    copy_gputrace(stage / "site")
    shutil.copytree(SUITES, stage / "work", ignore=shutil.ignore_patterns("__pycache__"))
    (stage / "out").mkdir()
    # Triton's and PyTorch's compiled kernels stay here from one run to the next.
    home = outside.CACHE / "engine-home"
    home.mkdir(exist_ok=True)
    links = {"python": Path(sys.base_prefix), "home": home}
    if scenario.engine == "llama.cpp":
        return links | {"engine": _lay_out_llama(stage / "work")}
    for name in "tokens", "nccl":
        preload = ["-shared", "-fPIC", "-o", stage / f"{name}.so", SUITES / f"{name}.c"]
        subprocess.run(["cc", *preload], check=True)
    model = outside.from_hub(MODEL, "config.json", "model.safetensors", *TOKENIZER)
    if scenario.shape:
        (stage / "model").mkdir()
        config = json.loads((model / "config.json").read_text()) | scenario.shape
        (stage / "model" / "config.json").write_text(json.dumps(config))
        for name in TOKENIZER:
            shutil.copy(model / name, stage / "model")
    else:
        links["model"] = model
    return links | {"engine": outside.environment(PACKAGES[scenario.engine], "pytest==9.*")}


def _lay_out_llama(work):
    prefix = outside.llama_for_cuda()
    env = os.environ | {"PYTHONPATH": str(outside.from_pypi("gguf"))}
    for name, size in ("tiny.gguf", []), ("wide.gguf", ["1024", "8"]):
        write = [sys.executable, PROGRAMS / "tiny_model.py", work / name, *size]
        subprocess.run(write, env=env, check=True)
    libraries = [f"-L{prefix}/lib", "-Wl,-rpath,$ORIGIN/../engine/lib", "-lllama", "-lggml"]
    client = [PROGRAMS / "llama_client.c", f"-I{prefix}/include", "-o", work / "llama_client"]
    subprocess.run(["cc", *client, *libraries, "-Wl,--allow-shlib-undefined"], check=True)
    return prefix


def _variables(scenario, root):
    packages = root / "venv" / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    options = scenario.options | ({"load_format": "dummy"} if scenario.shape else {})
    common = {
        "PATH": f"{root}/site/bin:{root}/venv/bin:{root}/engine/bin:/usr/bin:/bin",
        "PYTHONPATH": f"{root}/site",
        "LD_LIBRARY_PATH": f"{root}/python/lib",
        "HOME": f"{root}/home",
        "COLUMNS": "200",
        "MODEL": f"{root}/model",
        "ENGINE_OPTIONS": json.dumps(options),
    }
    own = {
        "vllm": {
            "LD_PRELOAD": f"{root}/tokens.so:{root}/nccl.so",
            "VLLM_NCCL_SO_PATH": f"{root}/nccl.so",
        },
        # DeepGEMM wants a toolkit, and FlashInfer's kernels need NVIDIA's own runtime.
        "sglang": {
            "CUDA_HOME": f"{packages}/nvidia/cu13",
            "SGLANG_FORCE_FUSED_OP_BACKEND": "torch",
        },
    }
    return QUIET | common | own.get(scenario.engine, {}) | scenario.variables
