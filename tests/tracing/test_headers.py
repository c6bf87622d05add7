"""NVIDIA's headers and runtime, from their wheels, are the list of what must be hooked."""

import json
import re
from fnmatch import fnmatchcase

import pytest
import tomli

from harness import ROOT, outside
from harness.hooks import hooked_names, hooks

ABOUT_MEMORY = re.compile(
    "Mem|Alloc|Free|Array|Ipc|Multicast|Endpoint|Import|Export|Buffer|Graphics|Checkpoint|Load|Unload"
    "|Ctx(Create|Destroy|Detach|Attach|SetLimit)|Primary|Instantiate|AddNode|GraphLaunch|Upload"
)


@pytest.fixture(scope="module")
def declared():
    """As `hooks()`, for every entry point of CUDA 11.8, 12 and 13."""
    folders = [outside.cuda_file(major, "cudaTypedefs.h").parent for major in outside.RUNTIMES]
    text = "".join(
        path.read_text() for folder in folders for path in folder.glob("cuda*Typedefs.h")
    )
    found = re.findall(r"\*\s*PFN_(cu[^\W_]+)_v(\d+)(_pt..)?\)\s*\((.*?)\);", text, re.DOTALL)
    assert len(found) > 1500
    return {
        (name, int(version), bool(per_thread)): 0 if given == "void" else given.count(",") + 1
        for name, version, per_thread, given in found
    }


def test_each_memory_call_is_hooked_or_listed_with_a_reason(declared):
    groups = tomli.loads((ROOT / "tests" / "driver_calls.toml").read_text())["unhooked"]
    patterns = [pattern for group in groups if group["reason"] for pattern in group["calls"]]
    in_header = re.findall(r"CUDAAPI (cu[^\W_]+)", outside.cuda_file(13, "cuda.h").read_text())
    names = {name for name, _, _ in declared} | set(in_header)
    unhooked = set(filter(ABOUT_MEMORY.search, names)) - hooked_names()
    assert {name for name in unhooked if not any(fnmatchcase(name, p) for p in patterns)} == set()
    assert [p for p in patterns if not any(fnmatchcase(name, p) for name in unhooked)] == []


def test_each_version_of_a_hooked_call_has_a_row_with_its_parameters(declared):
    names = hooked_names()
    assert hooks() == {call: count for call, count in declared.items() if call[0] in names}


@pytest.mark.parametrize(
    ("major", "file"),
    [
        (11, "libcudart.so.11.0"),
        (12, "libcudart.so.12"),
        (12, "libcudart_static.a"),
        (13, "libcudart.so.13"),
        (13, "libcudart_static.a"),
    ],
)
def test_libcudart_holds_our_hook_for_every_memory_call_that_it_looks_up(lab, major, file):
    runtime = outside.cuda_file(major, file)
    program = lab.compile("runtime.c", runtime, f"-Wl,-rpath,{runtime.parent}", "-ldl", "-lrt")
    lab.preloaded(program, env={"GPUTRACE_SIM_SLOTS": "slots.jsonl"})
    slots = [json.loads(line) for line in (lab.path / "slots.jsonl").read_text().splitlines()]
    # Its first look-ups, of an empty name and of the look-up itself, share one slot.
    ours = {slot["name"] for slot in slots if "libgputrace" in (slot["library"] or "")} - {""}
    names = hooked_names() - {"cuGetProcAddress"}
    wanted = [slot for slot in slots if slot["name"] in names]
    assert [slot for slot in wanted if "libgputrace" not in (slot["library"] or "")] == []
    assert {"cuMemAlloc", "cuMemFree", "cuMemAllocAsync", "cuGraphLaunch"} <= ours <= hooked_names()
    assert len(wanted) > 40
