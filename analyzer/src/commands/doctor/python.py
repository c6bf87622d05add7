"""Describes this interpreter for `gputrace doctor`, without importing torch, which is slow."""

import sys

# `-c` puts the current folder first, and a project's own modules are not what is installed.
sys.path[:] = filter(None, sys.path)

import json  # noqa: E402
import platform  # noqa: E402
import runpy  # noqa: E402
from importlib.util import find_spec  # noqa: E402
from pathlib import Path  # noqa: E402


def installed(name: str) -> "str | None":
    try:
        from importlib.metadata import version

        return version(name)
    except ImportError:
        return None


def torch() -> "dict[str, str | None] | None":
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    values = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return {"version": values["__version__"], "cuda": values.get("cuda")}


answer = {
    "executable": sys.executable,
    "implementation": platform.python_implementation(),
    "version": platform.python_version(),
    "is_preloaded": b"/libgputrace.so" in Path("/proc/self/maps").read_bytes(),
    "package": installed("gputrace"),
    "pytest": installed("pytest"),
    "torch": torch(),
}
print("\n" + sys.argv[1] + json.dumps(answer))
