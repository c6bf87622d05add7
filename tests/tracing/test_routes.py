"""Every way in which a program reaches the driver."""

import pytest

from harness import MIB, PROGRAMS
from harness.lab import only

pytestmark = pytest.mark.driver
ROUTES = ["linked", "dlsym", "default", "next", "lookup-linked", "lookup-v1", "lookup-v2"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_c_program_is_traced_with_its_native_site(lab, route):
    program = lab.compile("routes.c", "-l:libcuda.so.1")
    process = lab.preloaded(program, route).succeeded().process()
    assert (process.name, process.held_bytes, process.peak_bytes) == ("routes", 6 * MIB, 8 * MIB)
    kept = process.sites[0]
    assert [frame.function for frame in kept.stack[:2]] == ["load_weights", "main"]
    assert kept.site.file == str(PROGRAMS / "routes.c")
    assert kept.site.source.endswith("/* the site */")
    assert kept.thread == process.pid
    assert [site.bytes_at_peak for site in process.sites] == [6 * MIB, 2 * MIB]
    refused = only(process.failed_calls)
    assert (refused.call, refused.out_of_memory, refused.bytes) == ("cuMemAlloc", True, MIB << 30)


def test_a_rebuilt_program_gets_addresses_and_a_note_instead_of_wrong_lines(lab):
    run = lab.preloaded(lab.compile("routes.c", "-l:libcuda.so.1"), "linked").succeeded()
    lab.compile("routes.c", "-l:libcuda.so.1", "-O0")
    frame = run.process().sites[0].stack[0]
    assert frame.function.startswith("routes+0x")
    assert frame.line is None
    assert any("lacks the build that ran" in note for note in run.report.notes)
