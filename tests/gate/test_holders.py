"""What holds a leak in the test's own process, and pools that we cannot see into."""

import pytest

from harness import GIB, MIB, TENSOR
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
    "caller": (
        "block = Block(); errors.append(caught())",
        "test_suite.errors[1].__traceback__.<locals of test_caller>.block.address",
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
def caught():
    try: raise KeyError
    except KeyError as error: return error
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


OTHER_PYTHONS = ["3.10", "3.12", "3.13", "3.14", "3.14t"]


@pytest.fixture(params=["this", *(pytest.param(v, marks=pytest.mark.slow) for v in OTHER_PYTHONS)])
def each_python(request, lab):
    if request.param != "this":
        lab.use_python(request.param)
    return request.param


def test_the_gate_gives_the_shortest_path_on_a_frozen_heap_and_keeps_nothing(lab, each_python):
    tests = "".join(f"def test_{name}(): {deed}\n" for name, (deed, _) in HOLDERS.items())
    last = """def test_nothing_was_kept():
        before = free_bytes()
        kept.clear(), ready.clear(), finish.set(), ready.wait()
        assert free_bytes() == before + 16 * MIB"""
    run = lab.gate(SUITE + tests + last)
    expected = {f"test_{name}": [f"kept by {path}"] for name, (_, path) in HOLDERS.items()}
    expected["test_self"] = ["kept by self.block.address"]
    if each_python.endswith("t"):
        expected["test_thread"] = []
    assert {short(leak.test): leak.held_by for leak in run.findings("leak")} == expected
    assert len(run.outcomes()) == len(expected)


@pytest.mark.parametrize("hook", ["settrace", "setprofile"])
def test_a_traced_threads_variables_survive_the_search(lab, each_python, hook):
    """The interpreter writes `f_locals` back into the frame when the trace function returns."""
    run = lab.gate(f"""{TENSOR}
        import threading
        paused, resumed, outcome, kept = threading.Event(), threading.Event(), [], []
        def trace(frame, event, argument):
            if frame.f_code.co_name == "serve" and ready and not resumed.is_set():
                paused.set(), resumed.wait()
            return trace
        def serve():
            global ready
            first, second = "a", [Tensor(MIB)]
            ready = True
            len("")
            outcome.append((first, len(second)))
        ready = False
        threading.{hook}(trace)
        (thread := threading.Thread(target=serve, daemon=True)).start(), paused.wait()
        def test_leaks_with_no_holder(): alloc(8 * MIB)
        def test_thread_goes_on():
            before = free_bytes()
            resumed.set(), thread.join()
            assert outcome == [("a", 1)] and free_bytes() > before
    """)
    assert run.outcomes() == [("FAILED", "test_leaks_with_no_holder")]


def test_the_search_keeps_no_value_that_a_running_function_has_dropped(lab, each_python):
    run = lab.gate("""
        import threading, weakref
        steps = threading.Barrier(2)
        class Batch: pass
        def load():
            global watched
            watched = weakref.ref(batch := Batch())
            steps.wait(), steps.wait()
            del batch
            steps.wait(), time.sleep(100)
        threading.Thread(target=load, daemon=True).start(), steps.wait()
        def test_leaks_with_no_holder(): alloc(8 * MIB)
        def test_batch_goes():
            steps.wait(), steps.wait()
            assert watched() is None
    """)
    assert run.outcomes() == [("FAILED", "test_leaks_with_no_holder")]


NOSY = """
import gc, types
calls = []
def noted(name):
    def method(*arguments):
        calls.append(name)
        raise RuntimeError(name)
    return method
NAMES = "__getattribute__ __getattr__ __eq__ __hash__ __repr__ __str__ __bool__ __len__ __iter__"
NAMES += " __getitem__ __index__ __int__ __dir__ __instancecheck__ __subclasscheck__ items values"
def nosy(base):
    meta = type("Meta", (type(base),), {})
    fields = ["__class__", "__dict__", "value"]
    kind = meta("Nosy", (base,), {name: property(noted(name)) for name in fields})
    made = kind(*(["lazy"] if base is types.ModuleType else []))
    arm.append((kind, meta))
    return made
arm = []
plain, table, row = map(nosy, [object, dict, list])
pointer, lazy = map(nosy, [ctypes.c_void_p, types.ModuleType])
key, number, text = map(nosy, [object, int, str])
plain.table, table[key], row[:] = table, row, [number, text, pointer, lazy]
sys.modules["lazy"] = lazy
def arm_all():
    for kind, meta in arm:
        for name in NAMES.split():
            type.__setattr__(kind, name, noted(name)), setattr(meta, name, noted(name))
hidden = [plain]
del plain, table, pointer, lazy, key, number, text
rows = [row]
del row
@pytest.fixture(scope="module")
def unrelated(): return [nosy(object), nosy(dict)]
def state(): return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0, gc.callbacks[:]
"""


@pytest.mark.parametrize("before", ["gc.disable()", "gc.freeze()"])
def test_the_search_runs_none_of_the_programs_code_and_leaves_gc_as_it_was(
    lab, each_python, before
):
    tests = f"""
def test_leaks(unrelated):
    global was
    {before}
    was = state()
    list.append(rows[0], alloc(8 * MIB)), rows.clear(), alloc(4 * MIB), arm_all()
def test_nothing_ran(unrelated):
    del sys.modules["lazy"]
    assert (calls, state()) == ([], was)
"""
    run = lab.gate(NOSY + tests, "--tb=line")
    assert run.outcomes() == [("FAILED", "test_leaks")]
    assert only(run.findings("leak")).held_by == ["kept by test_suite.hidden[0].table[...][4]"]


LIBRARY = """
class Engine:
    instances = []
    def __init__(self, block): self.core = [[[[block]]]]
CURRENT, REGISTRY = None, []
"""


def test_the_users_variable_is_named_before_any_shorter_way_through_a_library(lab):
    lab.prepend("PYTHONPATH", lab.write("site-packages/engine.py", LIBRARY).parent)
    run = lab.gate("""
        import engine, threading
        from engine import REGISTRY, Engine
        KEPT = []
        def test_kept():
            KEPT.append(Engine(address := alloc(8 * MIB)))
            engine.CURRENT = KEPT[0]
            REGISTRY.append(address), Engine.instances.append(address)
            threading.Thread(target=lambda _: time.sleep(99), args=[address], daemon=True).start()
        def test_library_alone(): Engine.instances.append(alloc(4 * MIB))
    """)
    assert [leak.held_by for leak in run.findings("leak")] == [
        ["kept by test_suite.KEPT[0].core[0][0][0][0]"],
        ["kept by engine.Engine.instances[1]"],
    ]


@pytest.mark.parametrize("release", [9, 7])
def test_what_pytest_keeps_for_a_test_is_named(lab, release):
    lab.use_pytest(release)
    run = lab.gate("""
        import unittest
        @pytest.mark.parametrize("layer", [{}], ids=["a"])
        def test_parameter(layer): layer["weight"] = alloc(8 * MIB)
        def test_node(request): request.node.result = alloc(7 * MIB)
        def test_config(request): request.config.model = [alloc(6 * MIB)]
        class TestMethod:
            def setup_method(self): self.x = alloc(5 * MIB)
            def test_a(self): pass
        class TestClass(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.x = alloc(4 * MIB)
            def test_a(self): pass
    """)
    assert [only(leak.held_by).removeprefix("kept by ") for leak in run.findings("leak")] == [
        "<parameter layer>['weight']",
        "request.node.result",
        "request.config.model[0]",
        "self.x",
        "test_suite.TestClass.x",
    ]


def test_a_very_deep_holder_is_named_by_its_start(lab):
    run = lab.gate("""
        chain = []
        def test_leak():
            link = chain
            for _ in range(1000): link.append(link := [])
            link.append(alloc(GIB))
    """)
    assert only(run.findings("leak")).held_by == [f"kept by test_suite.chain{'[0]' * 62}..."]


def test_the_search_for_a_holder_is_bound_by_work_and_the_leak_stands(lab):
    run = lab.gate("""
        import gputrace._heap
        gputrace._heap.MAX_REFERENCES = 1000
        kept = [[] for _ in range(2000)]
        def test_leak(): kept[-1].append(alloc(GIB))
    """)
    assert run.outcomes() == [("FAILED", "test_leak")]
    assert only(only(run.findings("leak")).held_by).startswith("the search for its holder stopped")


@pytest.mark.slow
@pytest.mark.parametrize("release", ["2.16", "2.4"])
def test_tensors_are_read_past_their_subclasses_and_may_view_mapped_memory(lab, release):
    lab.use_torch(release)
    run = lab.gate("""
        import torch
        calls, KEPT = [], []
        class Nosy(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *given, **named): calls.append(given[0])
            grad = is_leaf = layout = shape = property(lambda self: calls.append("property"))
            def untyped_storage(self): calls.append("storage")
        class Wrapper(torch.Tensor):
            @classmethod
            def __torch_dispatch__(cls, *given, **named): calls.append(given[0])
        def test_subclasses():
            KEPT.append(torch.Tensor._make_wrapper_subclass(Wrapper, [4], dispatch_layout=True))
            KEPT.append(torch.Tensor._make_subclass(Nosy, torch.empty(4 * MIB, device="cuda")))
            calls.clear()
        def test_nothing_ran(): assert calls == []
        def test_mapped():
            base, card = make("cuMemAddressReserve", GIB, 0, 0, 0), torch.device("cuda:0")
            for at in (64, 320): call("cuMemMap", base + at * MIB, 2 * MIB, 0, create(2 * MIB), 0)
            storage = torch._C._construct_storage_from_data_pointer(base, card, GIB)
            KEPT.append(torch.empty(0, dtype=torch.uint8, device="cuda").set_(storage))
    """)
    assert [(short(leak.test), *leak.held_by) for leak in run.findings("leak")] == [
        ("test_subclasses", "kept by test_suite.KEPT[1], a float32[4194304] tensor"),
        ("test_mapped", "kept by test_suite.KEPT[2], a uint8[1073741824] tensor"),
    ]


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
    assert "the figure is Arena's own count of the bytes in use" in run.out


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
