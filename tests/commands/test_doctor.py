"""`gputrace doctor`, on sound machines and on ones with each kind of fault."""

import os
import shutil
import sys

import pytest

from harness import GIB, MIB
from harness.lab import BINARY, ON_CARD, Fields, library, parse


def doctor(lab, *arguments, prefix=(), **options):
    """The checks by name. Whatever is wrong must have a remedy, and decide the exit code."""
    run = lab.untraced(*prefix, BINARY, "doctor", "--format=json", *arguments, **options)
    assert run.status in (0, 1), run
    found = parse(run.out)
    for check in found.checks:
        assert bool(check.fix) == (check.status in ("warning", "problem")), check
    assert found.works == (run.status == 0) == all(c.status != "problem" for c in found.checks)
    return Fields({check.name: check for check in found.checks}, simulated=found.simulated)


def problems(checks):
    return [name for name, c in checks.items() if name != "simulated" and c.status == "problem"]


def library_from(lab, name, source):
    (lab.path / name).parent.mkdir(exist_ok=True)
    return lab.compile(lab.write("source.c", source), "-shared", name=name)


@pytest.mark.driver
def test_doctor_makes_an_allocation_and_finds_it_in_a_trace(lab):
    checks = doctor(lab)
    assert problems(checks) == [], checks
    assert checks.simulated == (not ON_CARD)
    assert (checks.driver.status, checks.library.status, checks.allocation.status) == ("ok",) * 3
    assert checks.allocation.message.startswith("2.00 MiB allocated on GPU ")
    # In a container, NVML may list the host's pids.
    assert checks.nvml.status == "ok" or (ON_CARD and "unmatched" in checks.nvml.message)
    assert [path.name for path in lab.path.iterdir() if "gputrace" in path.name] == []


def test_with_no_driver_it_points_to_the_simulator_on_which_all_is_well(lab):
    lab.remove_driver()
    run = lab.gputrace("doctor")
    assert (run.status, run.err) == (1, "")
    assert "PROBLEM  driver      libcuda.so.1 cannot be loaded" in run.out
    assert "skipped  allocation" in run.out
    advised = run.out.partition("try `gputrace ")[2].partition("`")[0].split()
    verdict = lab.gputrace(*advised).succeeded().out.splitlines()[-1]
    assert verdict.endswith(": tracing works (simulated GPUs; no GPU was tried)")


def test_inside_a_run_it_keeps_its_allocation_out_of_that_run(lab):
    run = lab.run(BINARY, "doctor", flags=["--simulate=2x8GiB", "--follow-exec"]).succeeded()
    assert "2 x " in run.out
    assert "tracing works (" in run.out
    assert run.report.processes == []


def test_hidden_and_full_cards_are_told_apart(lab):
    hidden = doctor(lab, env={"CUDA_VISIBLE_DEVICES": ""})
    assert problems(hidden) == ["driver"]
    assert 'CUDA_VISIBLE_DEVICES is ""' in hidden.driver.fix
    lab.cards(GIB)
    lab.env["GPUTRACE_SIM_CONTEXT_BYTES"] = str(GIB - 4 * MIB)
    full = doctor(lab)
    assert problems(full) == ["allocation"]
    assert full.allocation.message == "cuMemAlloc returned CUDA_ERROR_OUT_OF_MEMORY (2)"
    assert "the GPU is full" in full.allocation.fix


@pytest.mark.parametrize(
    ("init", "message", "fix"),
    [
        ("return 34;", "cuInit returned an error (34)", "`stubs` folder"),
        ("return 803;", "(803)", "reboot"),
        ("return 12345;", "(12345)", "nvidia-smi"),
        ("__builtin_abort();", "SIGABRT", "nvidia-smi"),
        ("return 0;", "Missing symbol cuDeviceGetCount", "nvidia-smi"),
    ],
)
def test_a_broken_driver_is_named_and_does_not_take_the_doctor_down(lab, init, message, fix):
    lab.remove_driver()
    source = f"int cuInit() {{ {init} }}\nint cuDriverGetVersion() {{ return 0; }}"
    lab.prepend("LD_LIBRARY_PATH", library_from(lab, "broken/libcuda.so.1", source).parent)
    checks = doctor(lab)
    assert problems(checks) == ["driver"]
    assert message in checks.driver.message
    assert fix in checks.driver.fix


def test_a_missing_nvml_is_only_a_warning(lab):
    (lab.path / "driver").mkdir()
    shutil.copy(f"{lab.simulator}/libcuda.so.1", lab.path / "driver")
    checks = doctor(lab, env={"LD_LIBRARY_PATH": lab.path / "driver"})
    assert (checks.nvml.status, checks.allocation.status) == ("warning", "ok")
    assert "libnvidia-ml.so.1 is not installed" in checks.nvml.message


def test_it_says_what_the_bare_name_of_the_library_loads(lab):
    assert problems(doctor(lab, env={"LD_PRELOAD": "libgputrace.so"})) == ["library"]
    lab.prepend("LD_LIBRARY_PATH", os.path.dirname(library()))
    assert doctor(lab).library.message == f"{library()}\nLD_PRELOAD=libgputrace.so loads it"
    stale = library_from(lab, "old/libgputrace.so", "int old;")
    lab.prepend("LD_LIBRARY_PATH", stale.parent)
    assert f"loads {stale}, another build" in doctor(lab).library.message


def test_other_preloads_are_listed_and_a_working_hook_is_only_a_warning(lab):
    plain = library_from(lab, "libplain.so", "int plain;")
    assert doctor(lab, env={"LD_PRELOAD": plain}).preloads.status == "ok"
    hook = lab.compile("other_hook.c", "-shared", "-DWRAPS_DLSYM")
    checks = doctor(lab, env={"LD_PRELOAD": f"{plain}:{hook} libgone.so"})
    assert checks.preloads.message.splitlines() == [
        str(plain),
        f"{hook} can also stand between programs and the driver",
        "libgone.so cannot be loaded",
    ]
    assert (checks.preloads.status, checks.allocation.status) == ("warning", "ok")


@pytest.mark.parametrize(
    ("passed", "message"),
    [("bytes * 2", "a peak of 12.00 MiB, and 4.00 MiB held"), (None, "trace does not show it")],
)
def test_a_trace_that_is_wrong_or_empty_is_a_problem(lab, passed, message):
    body = f"return ((int (*)()) next(handle, ALLOC))(out, {passed});" if passed else "return 0;"
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        #define ALLOC "cuMemAlloc_v2"
        void *handle, *(*next)(void *, const char *);
        int allocate(void *out, size_t bytes) {{ {body} }}
        int nothing() {{ return 0; }}
        void *dlsym(void *from, const char *name) {{
            next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
            if (!strcmp(name, ALLOC)) return handle = from, allocate;
            return {int(not passed)} && !strcmp(name, "cuMemFree_v2") ? nothing : next(from, name);
        }}
    """
    checks = doctor(lab, env={"LD_PRELOAD": library_from(lab, "libmeddler.so", source)})
    assert problems(checks) == ["allocation"]
    assert message in checks.allocation.message


@pytest.mark.parametrize(
    ("version", "cuda", "status", "message"),
    [
        ("2.11.0+cu128", "12.8", "ok", "2.11.0+cu128 for CUDA 12.8"),
        ("2.3.1", "12.1", "warning", "an untried release"),
        ("2.16.0+cpu", None, "warning", "built without CUDA"),
        ("2.16.0", "13.0", "problem", "for CUDA 13.0, but the driver has CUDA 12.4"),
    ],
)
def test_pytorch_is_judged_by_its_release_and_its_cuda(lab, version, cuda, status, message):
    lab.write("site/torch/__init__.py", "raise SystemExit('importing it is slow')")
    lab.write("site/torch/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}")
    lab.prepend("PYTHONPATH", lab.path / "site")
    checks = doctor(lab, env={"GPUTRACE_SIM_DRIVER_VERSION": 12040})
    assert checks.pytorch.status == status
    assert message in checks.pytorch.message


@pytest.mark.slow
def test_real_pytorch_is_recognised(lab):
    lab.use_torch("2.4")
    checks = doctor(lab)
    assert (checks.pytorch.status, checks.allocation.status) == ("ok", "ok")
    assert checks.pytorch.message == "2.4.1+cu121 for CUDA 12.1"


def test_python_must_exist_if_named_and_take_the_preload(lab):
    lab.write("json.py", "raise SystemExit('the project has a module of that name')")
    checks = doctor(lab)
    assert (checks.python.status, checks.plugin.status) == ("ok", "ok")
    assert f"pytest {pytest.__version__}" in checks.plugin.message
    assert doctor(lab, env={"PATH": lab.path}).python.status == "skipped"
    assert problems(doctor(lab, "--python=no-such-python")) == ["python"]
    wrapper = lab.write("wrapper", f'#!/bin/sh\nunset LD_PRELOAD\nexec {sys.executable} "$@"')
    wrapper.chmod(0o755)
    assert "does not take LD_PRELOAD" in doctor(lab, "--python", wrapper).python.message


@pytest.mark.parametrize(
    ("name", "version", "message"),
    [("gputrace", "0.0.1", "the Python package is 0.0.1"), ("pytest", "6.2.5", "too old")],
)
def test_the_plugin_must_fit_the_binary_and_pytest(lab, name, version, message):
    lab.write(f"site/{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    lab.prepend("PYTHONPATH", lab.path / "site")
    assert message in doctor(lab).plugin.message


def test_a_bad_setting_is_named(lab):
    lab.write("pyproject.toml", "[tool.gputrace]\nmin-leek = 1")
    checks = doctor(lab)
    assert problems(checks) == ["settings"]
    assert "did you mean `min-leak`" in checks.settings.message


@pytest.mark.parametrize("name", ["RUN_MIB", "TENSOR_MIB", "MAX_UNPACKED", "NODE"])
def test_so_is_a_bad_variable_that_is_no_setting(lab, name):
    lab.env[f"GPUTRACE_{name}"] = "9/2"
    checks = doctor(lab)
    assert problems(checks) == ["settings"]
    assert f"GPUTRACE_{name}" in checks.settings.message


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("size=64m", "warning", "64.00 MiB is free"),
        ("size=1m", "problem", "only 1.00 MiB is free"),
        ("ro", "problem", "cannot write to"),
    ],
)
def test_a_small_or_read_only_disk_is_named(lab, options, status, message):
    (lab.path / "disk").mkdir()
    script = f'mount -t tmpfs -o {options} none disk && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    checks = doctor(lab, prefix=prefix, env={"GPUTRACE_DIR": "disk/deep/run"})
    assert (checks.disk.status, checks.allocation.status) == (status, "ok")
    assert message in checks.disk.message
