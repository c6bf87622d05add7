"""For tests that look at a finding's own line."""

from harness import PROGRAMS


def with_cu_installed(lab):
    """`cu` is then a library, so a site is the line that called it."""
    (lab.path / "site-packages").symlink_to(PROGRAMS)
    lab.prepend("PYTHONPATH", lab.path / "site-packages")
    lab.write("pytest.ini", "[pytest]\nnorecursedirs = *\n")
    return lab
