"""The suites, and the packages that they need."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import outside

# What the suites import. PyTorch is not among them, since a card's machine has its own.
DEPENDENCIES = [
    "transformers==5.27.1",
    "diffusers==0.43.0",
    "datasets==5.2.0",
    "parameterized==0.9.0",
    "psutil==7.2.2",
    "scipy==1.17.1",
]


class Suite(NamedTuple):
    name: str
    version: str
    files: str
    """Under `tests`, without `test_` and `.py`, and separated by spaces."""
    most_cases: int
    """How many of a parametrised test's cases are run."""
    selection: str = ""
    """For pytest's `-k`."""

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"


SUITES = [
    Suite(
        "accelerate",
        "1.16.0",
        "accelerator activation_checkpointing_offload big_modeling hooks modeling_utils optimizer"
        " state_checkpointing",
        most_cases=20,
        # These start a launcher or the compiler.
        selection="not map_location and not compile",
    ),
    Suite(
        "peft",
        "0.22.0",
        "custom_models initialization lorafa loraplus mixed paca riemannian_lora",
        most_cases=12,
        # These start the compiler, build GPT-2 on the CPU, or stay on the CPU.
        selection="not HotSwapping and not gpt2_dora and not Fsdp2Unsharded",
    ),
    Suite(
        "timm",
        "1.0.32",
        "layers layers_pool models",
        most_cases=40,
        # The other models' tests stay on the CPU, and large models are slow to initialise.
        selection="test_layers or (test_model_forward[ or test_model_backward[)"
        " and (-test_ or atto or femto or nano or xxs or pico)",
    ),
]


def source(suite: Suite) -> Path:
    """The suite's source package, unpacked."""
    with outside._installing(f"source-{suite.requirement}") as (folder, is_new):
        if is_new:
            with tempfile.TemporaryDirectory() as scratch:
                pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", scratch]
                only_source = ["--no-deps", "--no-binary", suite.name]
                subprocess.run([*pip, *only_source, suite.requirement], check=True)
                with tarfile.open(next(Path(scratch).iterdir())) as archive:
                    archive.extractall(folder, filter="data")
            # peft's tests import each other, and its source package leaves this file out.
            (next(folder.iterdir()) / "tests" / "__init__.py").touch()
    return next(folder.resolve().iterdir())


def packages(simulate: bool) -> list[Path]:
    """Folders for PYTHONPATH. The suites' own wheels give the versions that they ask each other."""
    needing_torch = [*(suite.requirement for suite in SUITES), "torchvision==0.29.2"]
    lists = [DEPENDENCIES, ["--no-deps", *needing_torch], *[outside.TORCH["2.16"]] * simulate]
    return [outside.from_pypi(*requirements) for requirements in lists]
