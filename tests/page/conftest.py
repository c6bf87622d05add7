import contextlib
import functools
import shutil

import pytest

from harness import GIB, ROOT
from harness.browser import BROWSERS, opened
from harness.lab import NO_PLUGIN, PYTEST, Lab, Run


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with BROWSERS[request.param]() as browser:
        yield browser


@functools.cache
def page_of(run, *others):
    path = run.lab.path / f"page-{next(run.lab.numbers)}.html"
    folders = [each.directory for each in (run, *others)]
    run.lab.gputrace("report", *folders, "-o", path).succeeded()
    return path


@pytest.fixture
def show(browser):
    """Opens the page of one or more runs. The test fails if the page logs or requests anything."""

    def show(run, *others, **options):
        return pages.enter_context(opened(browser, page_of(run, *others), **options))

    with contextlib.ExitStack() as pages:
        yield show


class Recorded(Run):
    def __init__(self, lab, scenario):
        self.lab, self.directory = lab, ROOT / "tests/engines/recorded" / scenario / "run.gtpack"

    def __repr__(self):
        return f"<{self.directory}>"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Gives a real engine's recorded run, by its name."""
    lab = Lab(tmp_path_factory.mktemp("recorded"), None)
    return functools.cache(functools.partial(Recorded, lab))


@pytest.fixture(scope="session")
def training(tmp_path_factory, simulator):
    """PyTorch on two GPUs: one line leaks on each, and one test is too big for the first."""
    lab = Lab(tmp_path_factory.mktemp("training"), simulator)
    lab.cards(24 * GIB, 24 * GIB)
    lab.use_torch()
    suite = """
        import torch
        LOSSES, REGISTRY = [], {}
        def tensor(size, gpu): return torch.empty(size * MIB, dtype=torch.uint8, device=gpu)
        @pytest.fixture(scope="module")
        def weights(): return tensor(2048, 0), tensor(2048, 1)
        @pytest.mark.parametrize("rows", range(1, 41))
        def test_batch(weights, rows): [tensor(16 * rows, i % 2) for i in range(12)]
        @pytest.mark.parametrize("epoch", range(5))
        def test_logs(epoch): LOSSES.append(tensor(300, 0))
        def test_registers(): REGISTRY["model"] = tensor(9000, 1)
        def test_long_input(weights): tensor(9000, 1), tensor(4000, 1)
        def test_too_big(): tensor(30000, 0)
    """
    return lab.gate(suite, "--tb=short")


@pytest.fixture(scope="session")
def leaked_engine(tmp_path_factory, simulator):
    """An abandoned engine and its victims."""
    lab = Lab(tmp_path_factory.mktemp("leaked-engine"), simulator)
    shutil.copytree(ROOT / "examples" / "leaked_engine", lab.path, dirs_exist_ok=True)
    lab.cards(round(79.25 * GIB))
    return lab.run(*PYTEST, *NO_PLUGIN, "--tb=no")


@pytest.fixture(scope="session")
def two_cards(tmp_path_factory, simulator):
    """Sixty tests beside a worker on the second GPU. One leaks through a library, by two lines."""
    lab = Lab(tmp_path_factory.mktemp("two-cards"), simulator)
    lab.cards(16 * GIB, 16 * GIB)
    library = """
        from cu import *
        def outer(size): return inner(size)
        def inner(size): driver.cuMemAlloc_v2(byref(c_uint64(start())), c_uint64(size))
    """
    lab.prepend("PYTHONPATH", lab.write("site-packages/layers/__init__.py", library).parents[1])
    suite = """
        import layers
        def weights(): return layers.outer(3 * GIB)
        def cache(): return layers.outer(GIB)
        @pytest.fixture(scope="module")
        def worker():
            worker = Worker(visible=1)
            worker.ask("alloc(8 * GIB)")
            yield worker
            worker.stop()
        @pytest.mark.parametrize("size", range(1, 59))
        def test_borrows(worker, size): free(alloc(size * 32 * MIB))
        def test_keeps(worker):
            weights()
            cache()
            time.sleep(0.3)
        def test_spikes(worker):
            time.sleep(0.3)
            free(alloc(10 * GIB))
            time.sleep(0.3)
            subprocess.run([sys.executable, "-c", "import cu; cu.attempt('cuMemFree_v2', 1)"])
    """
    return lab.plugin(suite, "--gputrace", "--gputrace-wait=0.1").succeeded()
