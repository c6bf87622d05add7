"""Two runs, compared."""

import sys

import pytest

from harness import GIB, MIB, readers
from harness.installed import with_cu_installed
from harness.lab import parse

OLD = """
    kept = []
    def test_mended(): kept.append(alloc(GIB))
    def test_same(): kept.append(alloc(64 * MIB))
    def test_grown(): kept.append(alloc(64 * MIB))
    def test_dropped(): kept.append(alloc(32 * MIB))
    def test_new(): free(alloc(256 * MIB))
    def test_peak(): free(alloc(4 * GIB))
    def test_noise(): free(alloc(1000 * MIB))
"""
NEW = """
    kept = []
    # Every line has moved.
    def test_mended(): free(alloc(GIB))
    def test_same(): kept.append(alloc(64 * MIB))
    def test_grown(): kept.append(alloc(128 * MIB))
    def test_new(): kept.append(alloc(256 * MIB))
    def test_peak(): free(alloc(6 * GIB))
    def test_noise(): free(alloc(1040 * MIB))
    def test_added(): free(alloc(2 * GIB))
"""


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


def diff(lab, old, new, *flags):
    done = lab.gputrace("diff", old, new, "--format=json", *flags)
    found = parse(done.out)
    readers.fits_schema(lab, found, "diff")
    return done.status, found


def changes(entries, name):
    return [(it[name].rpartition("::")[2], it.status, it.old_bytes, it.new_bytes) for it in entries]


@pytest.fixture
def old(lab):
    """Packed, from another checkout."""
    lab.script(OLD, "main/test_suite.py"), lab.write("main/pytest.ini", "[pytest]")
    run = lab.bare_pytest("", cwd=lab.path / "main").succeeded()
    lab.gputrace("pack", run.directory, "-o", "old.gtpack").succeeded()
    return "old.gtpack"


def test_leaks_and_peaks_are_paired_across_edits_and_checkouts(lab, old):
    new = lab.bare_pytest(NEW).directory
    status, found = diff(lab, old, new)
    assert (status, found.regressions, found.common_tests) == (0, 4, 6)
    assert changes(found.leaks, "owner") == [
        ("test_new", "new", 0, 256 * MIB),
        ("test_grown", "grown", 64 * MIB, 128 * MIB),
        ("test_mended", "mended", GIB, 0),
        ("test_dropped", "unknown", 32 * MIB, 0),
        ("test_same", "same", 64 * MIB, 64 * MIB),
    ]
    assert changes(found.tests, "id") == [
        ("test_peak", "grown", 4 * GIB, 6 * GIB),
        ("test_grown", "grown", 64 * MIB, 128 * MIB),
    ]
    assert changes(found.sites, "function")[0] == ("test_peak", "grown", 4 * GIB, 6 * GIB)
    assert (found.sites[0].file, found.sites[0].line) == ("test_suite.py", 8)

    assert diff(lab, old, new, "--fail")[0] == 1
    assert diff(lab, old, new, "--tolerance=2.5%")[1].regressions == 5
    assert diff(lab, old, new, "--min-change=3 GiB")[1].regressions == 1
    assert diff(lab, old, old, "--fail", "--tolerance=0", "--min-change=0")[0] == 0

    text = lab.gputrace("diff", old, new).succeeded().out
    assert text.startswith("gputrace: 4 regressions, 1 leak mended (6 tests in both runs")
    row = "GROWN 4.00 GiB 6.00 GiB +2.00 GiB test_suite.py::test_peak"
    assert row in [" ".join(line.split()) for line in text.splitlines()]
    lab.gputrace("diff", old, new, "-o", "diff.md").succeeded()
    row = ["GROWN", "test_suite.py::test_peak", "4.00 GiB", "6.00 GiB", "+2.00 GiB"]
    assert row in readers.rows(readers.markdown((lab.path / "diff.md").read_text()))


def test_an_incomplete_run_mends_nothing_and_does_not_pass(lab, old):
    new = lab.bare_pytest("def test_mended(): pass\ndef test_same(): os.kill(os.getpid(), 9)")
    status, found = diff(lab, old, new.directory, "--fail")
    assert (status, {leak.status for leak in found.leaks}) == (3, {"unknown"})


def test_a_test_that_now_fails_before_its_leak_has_mended_nothing(lab, old):
    new = lab.bare_pytest("def test_mended(): assert False\ndef test_same(): pass")
    assert [test.failed for test in new.report.tests] == [True, False]
    statuses = {leak[:2] for leak in changes(diff(lab, old, new.directory)[1].leaks, "owner")}
    assert statuses > {("test_mended", "unknown"), ("test_same", "mended")}


def test_a_program_with_no_tests_is_compared_by_its_peak(lab):
    small, large = (lab.python(f"free(alloc({size} * GIB))").directory for size in (1, 2))
    status, found = diff(lab, small, large, "--fail")
    assert (status, found.peak.old_bytes, found.peak.new_bytes) == (1, GIB, 2 * GIB)
    assert diff(lab, large, small, "--fail")[0] == 0


def test_bad_arguments_get_exit_2(lab):
    run = lab.run(sys.executable, "-c", "").directory
    for words, cause in [
        ([run, "missing"], "missing does not exist"),
        ([run, run, "--tolerance=nan"], "takes a percentage"),
        ([run, run, "--min-change=lots"], "is not a size"),
    ]:
        done = lab.gputrace("diff", *words)
        assert (done.status, cause in done.err) == (2, True), done
