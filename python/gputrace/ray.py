"""Tracing on a Ray cluster that is already up. Every node needs gputrace, at the same path."""

from __future__ import annotations

import json
import os
import tempfile
import time
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gputrace import _binary, _shim
from gputrace._binary import GputraceError

__all__ = ["gather", "runtime_env"]

_MANIFEST = "gputrace-nodes.json"


def runtime_env(
    base: Mapping[str, Any] | None = None, *, directory: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """`base`, with the variables that make workers and their children record into `directory`.

    That is a folder on each node: by default a new one under `/tmp`.
    """
    if directory is None:
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        directory = f"/tmp/gputrace-ray-{stamp}-{uuid.uuid4().hex[:8]}"
    if not os.fspath(directory).startswith(("/", "$")):
        raise ValueError(f"directory must be absolute, since each worker has its own: {directory}")
    variables = dict((base or {}).get("env_vars") or {})
    # Ray puts the worker's own value, or nothing, in the place of the name.
    preloads = variables.get("LD_PRELOAD", "${LD_PRELOAD}")
    variables["LD_PRELOAD"] = f"{preloads}:{_binary.library_path()}"
    variables["GPUTRACE_DIR"] = os.fspath(directory)
    return {**(base or {}), "env_vars": variables}


def gather(
    output: str | os.PathLike[str],
    env: Mapping[str, Any] | None = None,
    *,
    nodes: Collection[str] | None = None,
    timeout: float = 300.0,
) -> Path:
    """Brings each node's run into the folder `output`, which `gputrace report` takes as one run.

    `env` is what `runtime_env` returned, if the job itself was not started with it. A node that is
    dead, untraced or silent for `timeout` seconds makes the report incomplete. Ray lists dead
    nodes for good, so on an old cluster give the ids of the job's `nodes`.
    """
    if not ray.is_initialized():
        raise GputraceError("gather needs the cluster: call it before ray.shutdown()")
    job = ray.get_runtime_context().runtime_env
    variables = dict((job if env is None else env).get("env_vars") or {})
    if "GPUTRACE_DIR" not in variables and not _shim.is_traced():
        raise GputraceError("this job is not traced; pass what runtime_env() returned as `env`")
    folder = Path(output)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    task = ray.remote(num_cpus=0, max_retries=0, runtime_env={"env_vars": variables})(_pack_here)
    wanted = [node for node in ray.nodes() if nodes is None or node["NodeID"] in nodes]
    if unknown := set(nodes or ()) - {node["NodeID"] for node in wanted}:
        raise ValueError(f"the cluster has no node {min(unknown)}")
    asked = {
        node["NodeID"]: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in wanted
        if node["Alive"]
    }
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=timeout)
    entries = [
        {"name": f"{node['NodeManagerHostname']} (Ray node {node['NodeID'][:8]})"}
        | _receive(asked.get(node["NodeID"]), folder / f"{node['NodeID'][:16]}.gtpack")
        for node in wanted
    ]
    (folder / _MANIFEST).write_text(json.dumps({"nodes": entries}, indent=2) + "\n")
    return folder


def _receive(answer: Any, path: Path) -> dict[str, str]:
    """The node's entry: its `file`, why it is `missing`, or neither if it never used a GPU."""
    if answer is None:
        return {"missing": "Ray lists it as dead"}
    try:
        packed: bytes | None = ray.get(answer, timeout=0)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(answer)
        return {"missing": "it did not answer in time"}
    except ray.exceptions.RayError as cause:
        return {"missing": str(getattr(cause, "cause", cause)).strip().partition("\n")[0]}
    if packed is None:
        return {}
    path.write_bytes(packed)
    return {"file": path.name}


def _pack_here() -> bytes | None:
    if not _shim.is_traced():
        raise GputraceError("its workers are not traced; install gputrace at the driver's path")
    if not _binary.call("internal", "visit", _shim.DIRECTORY)["is_used"]:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "node.gtpack"
        _binary.run("pack", _shim.DIRECTORY, "-o", str(path))
        return path.read_bytes()
