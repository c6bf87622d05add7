"""The check that keeps a wheel from promising more than its libraries hold, and the sdist."""

import shutil
import zipfile

import pytest

from harness import ROOT, outside
from harness.lab import BINARY, only, parse


def check(lab, glibc, **members):
    wheel = lab.path / f"gputrace-0-py3-none-manylinux_{glibc}_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, path in members.items():
            archive.write(path, name)
    run = lab.untraced(ROOT / "scripts" / "check-symbols", wheel)
    failed = [line.split(maxsplit=1)[1] for line in run.out.splitlines() if "FAILED" in line]
    assert run.status == bool(failed), run
    return failed


def test_the_libraries_inside_the_binary_are_checked_too(lab):
    assert check(lab, "2_99", gputrace=BINARY) == []
    too_new = check(lab, "2_5", gputrace=BINARY)
    assert all("needs GLIBC_2." in line for line in too_new)
    libraries = ["libcuda.so.1", "libgputrace.so", "libgputrace_runtime.so"]
    assert sorted(line.split(":")[0] for line in too_new) == [
        "gputrace",
        *(f"{name} in gputrace" for name in libraries),
    ]


def test_a_tracer_that_needs_more_than_glibc_fails_and_so_does_a_missing_one(lab):
    flags = ["-shared", "-Wl,-soname,libgputrace.so,-rpath,/build,--no-as-needed", "-lgcc_s"]
    needy = lab.compile(lab.write("needy.c", "int needy;"), *flags)
    failed = check(lab, "2_99", needy=needy)
    assert failed[0].endswith(": needs libgcc_s.so.1; looks for libraries in /build")
    assert "gputrace is not in the wheel" in failed


@pytest.mark.slow
def test_the_sdist_has_each_crate_and_the_pages_that_the_binary_carries(lab):
    maturin = outside.from_pypi("maturin>=1.13,<2") / "bin/maturin"
    lab.untraced(maturin, "sdist", "--out", lab.path, cwd=ROOT).succeeded()
    shutil.unpack_archive(only(lab.path.glob("*.tar.gz")), lab.path / "unpacked")

    def sources(root):
        run = lab.untraced("cargo", "metadata", "--no-deps", "--format-version=1", cwd=root)
        crates = [crate.name for crate in parse(run.succeeded().out).packages]
        return sorted(crates), sorted(page.name for page in root.glob("docs/reasons/*.md"))

    assert sources(only((lab.path / "unpacked").iterdir())) == sources(ROOT)
