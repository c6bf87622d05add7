import contextlib
import shutil

import pytest

from harness import GIB, ROOT
from harness.browser import chromium, opened
from harness.lab import NO_PLUGIN, PYTEST, Lab


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    """Opens the page of one or more runs. The test fails if the page logs or requests anything."""

    def show(run, *others, **options):
        path = run.lab.path / f"page-{next(run.lab.numbers)}.html"
        folders = [each.directory for each in (run, *others)]
        run.lab.gputrace("report", *folders, "-o", path).succeeded()
        return pages.enter_context(opened(browser, path, **options))

    with contextlib.ExitStack() as pages:
        yield show


@pytest.fixture(scope="session")
def leaked_engine(tmp_path_factory, simulator):
    """An abandoned engine and its victims."""
    lab = Lab(tmp_path_factory.mktemp("leaked-engine"), simulator)
    shutil.copytree(ROOT / "examples" / "leaked_engine", lab.path, dirs_exist_ok=True)
    lab.cards(round(79.25 * GIB))
    return lab.run(*PYTEST, *NO_PLUGIN, "--tb=no")


@pytest.fixture(scope="session")
def two_cards(tmp_path_factory, simulator):
    """Sixty tests beside a worker on the second card. One leaks through a library, by two lines."""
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
