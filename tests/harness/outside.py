"""Other people's packages and programs. Each is installed once, or its absence fails the test."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT

CACHE = ROOT / "build" / "test-cache"


@contextlib.contextmanager
def _installing(name):
    """Yields the folder, and whether it has yet to be filled."""
    folder = CACHE / re.sub(r"[^\w.-]+", "-", name)
    CACHE.mkdir(parents=True, exist_ok=True)
    done = Path(f"{folder}.done")
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
        yield folder, not done.exists()
        done.touch()


def from_pypi(*requirements):
    """A folder for PYTHONPATH."""
    with _installing("-".join([sys.implementation.cache_tag, *requirements])) as (folder, is_new):
        if is_new:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-cache-dir",
                "--target",
                folder,
            ]
            subprocess.run([*pip, *requirements], check=True)
    return folder


def from_conda(package, *others):
    """A prefix that holds the packages."""
    with _installing(package) as (folder, is_new):
        if is_new:
            tool = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
            if tool is None:
                pytest.fail(f"this test needs {package}: install it, or micromamba to fetch it")
            create = [tool, "create", "--yes", "--quiet", "--prefix", folder]
            subprocess.run(
                [*create, "--override-channels", "-c", "conda-forge", package, *others], check=True
            )
    return folder


def python(version):
    """An interpreter such as `3.12` or `3.14t`."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    name = f"python{version}"
    for found in [*pyenv.glob(f"versions/*/bin/{name}"), shutil.which(name)]:
        if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
            return found
    package = "python-freethreading" if version.endswith("t") else "python"
    return from_conda(f"{package}={version.removesuffix('t')}") / "bin" / name


def program(name):
    return shutil.which(name) or from_conda(name) / "bin" / name


def jemalloc():
    installed = Path("/usr/lib").glob("**/libjemalloc.so.2")
    return next(installed, None) or from_conda("libjemalloc") / "lib" / "libjemalloc.so.2"


RUNTIMES = {
    11: "nvidia-cuda-runtime-cu11==11.8.89",
    12: "nvidia-cuda-runtime-cu12==12.9.79",
    13: "nvidia-cuda-runtime==13.5.76",
}


def cuda_file(major, pattern):
    """A header or library from NVIDIA's runtime wheel."""
    return min(from_pypi(RUNTIMES[major]).rglob(pattern))


CUDARC_PROJECT = ROOT / "tests" / "programs" / "cudarc-client"
CUDARC_TARGET = CACHE / "cudarc-target"


def cudarc_client():
    build = ["cargo", "build", "--quiet", "--locked", "--target-dir", CUDARC_TARGET]
    subprocess.run(build, cwd=CUDARC_PROJECT, check=True)
    return CUDARC_TARGET / "debug" / "cudarc-client"


TORCH = {"2.16": ["torch==2.16.0", "transformers==5.*"], "2.4": ["torch==2.4.1", "numpy==1.*"]}


RAY = "ray==2.61.*"


def llama():
    """A prefix with llama.cpp for the CPU, its header, and a Python that has its bindings."""
    return from_conda("llama-cpp-python=0.3.16", "llama.cpp=*=cpu*", "python=3.11", "pytest")
