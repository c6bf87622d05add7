"""What holds a leak in the test's own process, and pools that we cannot see into."""

import pytest

from harness import GIB, MIB
from harness.lab import only, short

HOLDERS = {
    "global": ("kept['a'] = [0, Block()]", "test_suite.kept['a'][1].address"),
    "class": ("Model.shared = Block()", "test_suite.Model.shared.address"),
    "slot": ("slotted.value = Block()", "test_suite.slotted.value.address"),
    "closure": ("remember(Block())", "test_suite.remember.<closure>.seen[0].address"),
    "cache": ("cached(7)", "test_suite.cached.<cache>.address"),
    "generator": ("next(stream)", "test_suite.stream.<locals of produce>.block.address"),
    "thread": (
        "threading.Thread(target=hold, name='loader', daemon=True).start(), ready.wait()",
        "<thread loader>.<locals of hold>.block.address",
    ),
    "exception": (
        "errors.append(pytest.raises(KeyError, fail).value)",
        "test_suite.errors[0].__traceback__.<locals of fail>.block.address",
    ),
    "library": ("json.cache = Block()", "json.cache.address"),
}
SUITE = """
import functools, gc, threading
class Block:
    def __init__(self): self.address = alloc(8 * MIB)
    def __del__(self): free(self.address)
class Model: pass
class Slotted: __slots__ = ("value",)
class Hostile:
    def __getattribute__(self, name): os._exit(9)
def recorder():
    seen = []
    return lambda block: seen.append(block)
@functools.lru_cache
def cached(key): return Block()
def produce():
    block = Block()
    yield
def hold():
    block = Block()
    ready.set(), finish.wait()
    del block
    ready.set(), time.sleep(100)
def fail():
    block = Block()
    raise KeyError
kept, errors, slotted = {}, [], Slotted()
remember, stream, ready = recorder(), produce(), threading.Event()
hidden, finish = [Hostile()], threading.Event()
@pytest.fixture(autouse=True)
def frozen():
    yield
    gc.freeze()
class TestSelf:
    def test_self(self): self.block = Block()
"""


@pytest.fixture(
    params=["this", *(pytest.param(v, marks=pytest.mark.slow) for v in ["3.10", "3.12", "3.14"])]
)
def each_python(request, lab):
    if request.param != "this":
        lab.use_python(request.param)


def test_the_gate_gives_the_shortest_path_on_a_frozen_heap_and_keeps_nothing(lab, each_python):
    tests = "".join(f"def test_{name}(): {deed}\n" for name, (deed, _) in HOLDERS.items())
    last = """def test_nothing_was_kept():
        before = free_bytes()
        kept.clear(), ready.clear(), finish.set(), ready.wait()
        assert free_bytes() == before + 16 * MIB"""
    run = lab.gate(SUITE + tests + last)
    expected = {f"test_{name}": [f"kept by {path}"] for name, (_, path) in HOLDERS.items()}
    expected["test_self"] = ["kept by self.block.address"]
    assert {short(leak.test): leak.held_by for leak in run.findings("leak")} == expected
    assert len(run.outcomes()) == len(expected)


def test_the_search_has_a_time_limit(lab):
    run = lab.gate("""
        import gputrace._holders
        gputrace._holders.SECONDS = 0
        kept = [[[]]]
        def test_leak(): kept[0][0].append(alloc(GIB))
    """)
    assert only(run.findings("leak")).held_by == ["its holder was not found within 0 s"]


def test_a_traceback_that_held_memory_is_named_within_the_tests_own_failure(lab, each_python):
    run = lab.gate(SUITE.replace("gc.freeze()", "pass") + "def test_fails(): fail()", "-k", "fails")
    assert run.outcomes() == [("FAILED", "test_fails")]
    failure = run.out.partition("= FAILURES =")[2].partition("= gputrace =")[0]
    assert (
        "8.00 MiB on GPU 0 outlived test_suite.py::test_fails only in its failure's traceback"
        in failure
    )


ARENA = """
from cu import GIB, alloc
used, chunks = [], []
def take(size):
    chunks or chunks.append(alloc(GIB))
    used.append(size)
"""


@pytest.mark.parametrize("flags", [["--gputrace-fail"], ["--gputrace"]], ids=["gate", "report"])
def test_a_declared_pool_is_cached_and_its_tests_are_judged_by_its_count(lab, flags):
    lab.write("arena.py", ARENA)
    code = """
        import arena, gputrace
        gputrace.declare_pool("Arena", "/arena.py", in_use=lambda: sum(arena.used))
        @pytest.fixture(scope="module")
        def model():
            arena.take(300 * MIB)
            yield
            arena.used.remove(300 * MIB)
        def test_grows(): arena.take(GIB), arena.used.pop()
        def test_keeps(): arena.take(64 * MIB)
        def test_wide(model): pass
        def test_last(model): pass
    """
    run = lab.plugin(code, *flags)
    assert run.reasons() == [
        ("opaque-pool", "test_grows", GIB),
        ("outlived-scope", "test_keeps", 64 * MIB),
    ]
    assert "by Arena's own count of the bytes in use" in run.out


def test_cupy_is_asked_only_once_the_driver_is_in_use(lab):
    """Real CuPy needs a card; tests/card has it."""
    run = lab.gate("""
        from unittest import mock
        cupy = sys.modules["cupy"] = mock.Mock()
        cupy.cuda.runtime.getDevice.return_value = 0
        used = cupy.get_default_memory_pool.return_value.used_bytes
        def test_before_the_driver(): assert not used.called
        def test_keeps():
            start()
            used.return_value = GIB
    """)
    assert run.outcomes() == [("FAILED", "test_keeps")]
    assert run.reasons() == [("outlived-scope", "test_keeps", GIB)]


def test_a_count_that_raises_is_a_warning(lab):
    code = """
        import gputrace
        gputrace.declare_pool("A", "/a.py", lambda: 1 / 0)
        def test_one(): start()
    """
    assert "cannot count the pool A" in lab.gate(code, "-Werror", "-s").succeeded().out


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("cupy/cuda/memory.cpython-312.so", "CuPy"),
        ("xla_cuda_plugin.so", "XLA"),
        ("libtensorflow_framework.so.2", "TensorFlow"),
        ("librmm.so", "RMM"),
        ("libggml-cuda.so", "ggml"),
    ],
)
def test_a_known_pool_is_no_leak_unless_its_process_is_abandoned(lab, path, name):
    (lab.path / "cupy" / "cuda").mkdir(parents=True)
    pool = lab.compile("module.c", "-shared", "-DNAME=f", "-DSIZE=64", "-l:libcuda.so.1", name=path)
    run = lab.bare_pytest(f"""
        GROW = "start(), ctypes.CDLL('{pool}').enter()"
        def test_own(): eval(GROW)
        def test_abandons(): Worker().ask(GROW)
    """)
    assert run.reasons() == [
        ("opaque-pool", "test_own", 64 * MIB),
        ("outlived-scope", "test_abandons", 64 * MIB),
    ]
    assert f"{name}'s pool" in run.findings("cached")[0].message
