"""NVIDIA's own runtime and tools."""

import pytest

from harness import MIB, PROGRAMS

pytestmark = pytest.mark.driver


def build(lab, linkage):
    lab.untraced(
        "nvcc", "-g", f"-cudart={linkage}", PROGRAMS / "runtime.c", "-o", "app"
    ).succeeded()
    return lab.path / "app"


@pytest.mark.parametrize("linkage", ["shared", "static"])
def test_libcudart_allocates_through_our_hooks(lab, linkage):
    run = lab.preloaded(build(lab, linkage)).succeeded()
    process = run.process()
    assert (process.held_bytes, process.pinned_host_bytes) == (14 * MIB, MIB)
    assert (process.sites[0].site.function, process.sites[0].site.line) == ("main", 11)
    assert process.devices[0].contexts == 1
    assert run.report.verdict == "clean"


def test_compute_sanitizer_finds_no_error_under_the_preload(lab):
    run = lab.preloaded("compute-sanitizer", build(lab, "static"))
    assert "ERROR SUMMARY: 0 errors" in run.out, run
