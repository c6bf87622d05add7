"""Other people's packages and programs. Each is installed once, or its absence fails the test."""

import contextlib
import fcntl
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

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


def from_conda(package, *others, **variables):
    """A prefix that holds the packages."""
    with _installing(package) as (folder, is_new):
        if is_new:
            create = [sys.executable, ROOT / "scripts" / "conda-create", folder, package, *others]
            subprocess.run(create, env=os.environ | variables, check=True)
    return folder


# apt keeps its state in a folder of ours, takes no lock, and runs none of the system's hooks.
PRIVATE_APT = """
Dir::State::Lists "{0}/lists"; Dir::Cache "{0}"; Debug::NoLocking true; APT::Sandbox::User root;
#clear APT::Update::Pre-Invoke; #clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def from_debian(*packages):
    """A folder in which the packages are unpacked, with those of their dependencies that the
    machine lacks. It needs no root. The result is None if apt is missing or does not offer them."""
    if not shutil.which("apt-get"):
        return None
    with _installing("-".join(["debian", *packages])) as (folder, is_new):
        if is_new:
            _unpack_from_apt(packages, folder)
    return folder if folder.exists() else None


def _unpack_from_apt(packages, folder):
    with tempfile.TemporaryDirectory(dir=CACHE) as state:
        settings = Path(state, "apt.conf")
        settings.write_text(PRIVATE_APT.format(state))
        for name in ("lists", "archives"):
            Path(state, name, "partial").mkdir(parents=True)
        options = ["-qq", "-c", settings]
        subprocess.run(["apt-get", *options, "update", "--error-on=any"], check=True)
        offered = subprocess.check_output(["apt-cache", *options, "pkgnames"], text=True).split()
        if set(packages) <= set(offered):
            fetch = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
            subprocess.run(["apt-get", *options, *fetch, *packages], check=True)
            for archive in Path(state, "archives").glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)


def debian_variables(folder):
    """The environment in which a program from that folder finds its libraries and fonts."""
    triplet = sysconfig.get_config_var("MULTIARCH")
    libraries = [f"lib/{triplet}", f"usr/lib/{triplet}", f"usr/lib/{triplet}/pulseaudio"]
    return os.environ | {
        "LD_LIBRARY_PATH": ":".join(str(folder / path) for path in libraries),
        "FONTCONFIG_PATH": f"/etc/fonts:{folder}/etc/fonts",
        "XDG_DATA_HOME": str(folder / "usr" / "share"),
    }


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


def llama_for_cuda():
    """conda offers that build only where it finds a driver, unless it is told that there is one."""
    return from_conda("llama.cpp=7880=cuda129*", CONDA_OVERRIDE_CUDA="12.9")


def environment(*requirements):
    """A virtual environment, for packages that need their `.pth` files or are slow to resolve."""
    with _installing("-".join([sys.implementation.cache_tag, *requirements])) as (folder, is_new):
        if is_new:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-cache"]
            options = ["--system-certs", "--prerelease=allow", "--python", folder / "bin/python"]
            subprocess.run([*uv, *options, *requirements], check=True)
    return folder


def from_hub(name, *files):
    """A folder with those files of a model from Hugging Face."""
    with _installing(name) as (folder, is_new):
        if is_new:
            client = from_pypi("huggingface-hub==2.*")
            command = [client / "bin" / "hf", "download", name, *files, "--local-dir", folder]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(client)}, check=True)
    return folder
