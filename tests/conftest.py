import subprocess

import pytest

pytest.register_assert_rewrite("harness")

from harness.lab import BINARY, ON_CARD, Lab  # noqa: E402


def pytest_ignore_collect(collection_path, config):
    """scripts/gpu-check names tests/card, and says which of its rows did not run."""
    is_named = any("card" in argument for argument in config.args)
    return True if collection_path.name == "card" and not is_named else None


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The folder with the simulated driver, or None on a real card."""
    if ON_CARD:
        return None
    run = [BINARY, "run", "--dir", tmp_path_factory.mktemp("probe"), "--simulate", "1GiB", "--"]
    done = subprocess.run([*run, "printenv", "LD_LIBRARY_PATH"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip().split(":")[0]


@pytest.fixture
def lab(tmp_path, simulator):
    lab = Lab(tmp_path, simulator)
    yield lab
    lab.end_strays()
