import shutil
import sys

import pytest

from harness import MIB, outside
from harness.lab import only

SLOW = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.13t", "3.14t"]


@pytest.mark.parametrize(
    "version", ["this", *(pytest.param(v, marks=pytest.mark.slow) for v in SLOW)]
)
def test_python_stacks_equal_the_interpreters_own(lab, version):
    python = sys.executable if version == "this" else outside.python(version)
    program = shutil.copy(outside.ROOT / "tests/programs/stacks.py", lab.path / "模型 é.py")
    run = lab.preloaded(python, program).succeeded()
    python_frames = {
        str(site.held_bytes): [[f.function, f.file, f.line] for f in site.stack if f.module is None]
        for site in run.process().sites
    }
    assert len(python_frames) == 31
    assert python_frames == run.said.stacks


def test_native_frames_stand_between_the_python_frames_that_they_lie_between(lab):
    native = lab.compile("module.c", "-shared", "-DNAME=inner", "-DSIZE=1", "-l:libcuda.so.1")
    run = lab.python(f"""
        def compare(left, right):
            return ctypes.CDLL("{native}").enter()
        def sort():
            callback = ctypes.CFUNCTYPE(c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
            ctypes.CDLL(None).qsort(words(), 2, 4, callback)
        start(), sort()
    """)
    stack = only(run.process().sites).stack
    names = ["libc" if "/libc.so" in (frame.module or "") else frame.function for frame in stack]
    landmarks = [
        name for name in names if name in ("inner", "enter", "compare", "libc", "sort", "<module>")
    ]
    assert list(dict.fromkeys(landmarks)) == [
        "inner",
        "enter",
        "compare",
        "libc",
        "sort",
        "<module>",
    ]
    assert not any(name.startswith("_PyEval") for name in names)


@pytest.mark.slow
def test_an_unknown_python_gets_native_frames_and_a_note(lab):
    run = lab.preloaded(outside.python("3.15"), lab.script("alloc(MIB)")).succeeded()
    site = only(run.process().sites)
    assert site.held_bytes == MIB
    assert len(site.stack) > 5
    assert all(frame.module for frame in site.stack)
    assert any("Python 3.15" in note and "native only" in note for note in run.report.notes)


def test_a_forked_child_names_the_frames_that_its_parent_had_met(lab):
    run = lab.gate("""
        def work():
            subprocess.run(["true"])
            if child := os.fork(): return os.waitpid(child, 0)
            alloc(MIB), os._exit(0)
        def test_forks(): work()
    """)
    stack = only(run.succeeded().process().sites).stack
    ours = [(f.function, f.line) for f in stack if str(f.file).endswith("test_suite.py")]
    assert ours == [("work", 5), ("test_forks", 6)]


def test_each_of_more_lines_than_the_library_remembers_is_right(lab):
    run = lab.python("""
        source = "".join(f"alloc({line})\\n" for line in range(1, 15_001))
        exec(compile(source, "lines.py", "exec"))
    """)
    sites = run.process().sites
    lines = [only(f.line for f in site.stack if "lines.py" in str(f.file)) for site in sites]
    assert len(lines) == 15_000
    assert lines == [site.held_bytes for site in sites]
