"""Suites of sound and leaking idioms fail at the same places in any order and in every mode."""

import random
import textwrap

import pytest

HEAD = """
import functools, gc, unittest
class Tensor:
    def __init__(self, size): self.address = alloc(size)
    def __del__(self): free(self.address)
def mib(count): return Tensor(count * MIB)
"""
# In each idiom, # is its number and @ a size in MiB. A leak's place has a function called leaky_#.
SOUND = [
    "def test_#(): mib(@)",
    """
    def test_#():
        tensor = mib(@)
        tensor.self = tensor
    """,
    "def test_#(): gc.collect()",
    """
    tiny_# = []
    @pytest.mark.parametrize("round", range(4))
    def test_#(round): tiny_#.append(Tensor(KIB))
    """,
    """
    @pytest.fixture
    def batch_#(): return mib(@)
    def test_#(batch_#): pass
    """,
    """
    @pytest.fixture(scope="module")
    def model_#():
        yield (layers := [mib(@)])
        layers.clear()
    def load_#(model): model[1:] or model.append(mib(@))
    def test_#_a(model_#): load_#(model_#)
    def test_#_b(model_#): load_#(model_#)
    """,
    """
    class Test#(unittest.TestCase):
        def setUp(self): self.batch = mib(@)
        def tearDown(self): del self.batch
        def test_a(self): pass
    """,
    """
    def test_#():
        mib(@)
        pytest.skip()
    """,
]
LEAKING = [
    """
    kept_# = []
    def leaky_#(): kept_#.append(mib(@))
    def test_#(): leaky_#()
    """,
    """
    @functools.cache
    def leaky_#(): return mib(@)
    def test_#_a(): leaky_#()
    def test_#_b(): leaky_#()
    """,
    """
    @functools.lru_cache(maxsize=1)
    def leaky_#(key): return mib(@)
    @pytest.mark.parametrize("key", range(2))
    def test_#_a(key): leaky_#(key)
    def test_#_b(): leaky_#("other")
    """,
    # Of five tests on two workers, one worker runs three.
    """
    log_# = []
    def leaky_#(): log_#.append(Tensor(400 * KIB))
    @pytest.mark.parametrize("round", range(5))
    def test_#(round): leaky_#()
    """,
    """
    held_# = []
    def leaky_#(): held_#.append(mib(@))
    def test_#_a(): leaky_#()
    def test_#_b(): held_#.clear()
    """,
    """
    def leaky_#(): return alloc(@ * MIB)
    @pytest.fixture(scope="module")
    def forgets_#(): return leaky_#()
    def test_#(forgets_#): pass
    """,
    """
    def leaky_#(): return mib(@)
    class Test#:
        def setup_method(self): self.batch = leaky_#()
        def test_a(self): pass
    """,
]
SHUFFLE = """
import os, random
def pytest_collection_modifyitems(items): random.Random(os.environ["ORDER"]).shuffle(items)
"""


def generate(chance):
    """A suite with every sound idiom, and the leaking functions that it has."""
    idioms = SOUND + chance.choices(SOUND, k=3) + chance.sample(LEAKING, k=5)
    chance.shuffle(idioms)
    parts = [
        textwrap.dedent(idiom)
        .replace("#", str(number))
        .replace("(@", f"({chance.choice([2, 2, 4, 9])}")
        for number, idiom in enumerate(idioms)
    ]
    leaky = {f"leaky_{number}" for number, idiom in enumerate(idioms) if idiom in LEAKING}
    return "\n".join([HEAD, *parts]), leaky


def failing_places(run):
    failing = [finding for finding in run.report.findings if finding.fails]
    return {finding.place[-1].partition(":")[2] for finding in failing}


@pytest.mark.parametrize("seed", [1, 2])
def test_the_failing_places_are_the_same_in_any_order_and_every_mode(lab, seed):
    chance = random.Random(seed)
    code, leaky = generate(chance)
    lab.write("conftest.py", SHUFFLE)

    def run(flag, *arguments):
        env = {"ORDER": chance.random()}
        if flag is None:
            return lab.bare_pytest(code, *arguments, env=env)
        return lab.plugin(code, flag, *arguments, env=env)

    modes = [[None], ["--gputrace"], ["--gputrace-warn"], ["--gputrace-fail"]]
    modes.append([*chance.choice(modes), "-n2"])
    runs = [run(*mode) for mode in modes]
    for mode, done in zip(modes, runs, strict=True):
        assert failing_places(done) == leaky, (mode, done)
        assert done.status == int(mode[0] == "--gputrace-fail"), (mode, done)

    # A baseline from any one of those runs passes the suite in yet another order.
    source = chance.choice(runs)
    lab.gputrace("baseline", source.directory, "-o", "known.json").succeeded()
    known = run("--gputrace-fail", "--gputrace-baseline=known.json").succeeded()
    lab.gputrace("diff", "--fail", source.directory, known.directory).succeeded()
