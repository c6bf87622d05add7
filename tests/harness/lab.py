"""One test's folder and environment, and the runs that it makes there."""

import contextlib
import functools
import importlib.util
import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from harness import PROGRAMS, outside

ON_CARD = os.environ.get("GPUTRACE_TEST_DRIVER") == "card"
BINARY = os.environ.get("GPUTRACE_TEST_BINARY", str(Path(sys.executable).with_name("gputrace")))
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-q", "-rfE"]
# A process outside any run, for `Lab.background`.
BYSTANDER = [sys.executable, "-c", "from cu import *; alloc(GIB); say(); sys.stdin.read()"]
NO_PLUGIN = ["-p", "no:gputrace"]


class Fields(dict):
    """A JSON object whose keys read as attributes."""

    __getattr__ = dict.__getitem__


def parse(text):
    return json.loads(text, object_hook=Fields)


def only(items):
    items = list(items)
    assert len(items) == 1, items
    return items[0]


def wait_until(condition, what):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for_end(pid, who):
    """A process shows as a zombie once its main thread has ended, and others may outlast that."""

    def has_ended():
        try:
            return not is_running(pid) and len(os.listdir(f"/proc/{pid}/task")) <= 1
        except OSError:
            return True

    wait_until(has_ended, f"{who} to end")


@functools.cache
def library():
    assert Path(BINARY).exists(), "gputrace is not installed; scripts/test installs it"
    return subprocess.check_output([BINARY, "lib"], text=True).strip()


class Run:
    def __init__(self, lab, directory, done):
        self.lab, self.directory = lab, directory
        self.status, self.out, self.err = done.returncode, done.stdout, done.stderr

    def __repr__(self):
        return f"<exit {self.status}\n{self.out}\n{self.err}>"

    def succeeded(self):
        assert self.status == 0, f"{self.out}\n{self.err}"
        return self

    @functools.cached_property
    def said(self):
        lines = [line[5:] for line in self.out.splitlines() if line.startswith("said ")]
        assert lines, f"{self.out}\n{self.err}"
        return Fields(item for line in lines for item in parse(line).items())

    def read_report(self):
        return parse(self.lab.gputrace("report", self.directory, "--format=json").succeeded().out)

    @functools.cached_property
    def report(self):
        return self.read_report()

    def process(self, pid=None):
        """The process with that pid, or the only one that used the GPU."""
        every = self.report.processes
        return only(p for p in every if (p.pid == pid if pid else p.devices or p.pinned_host_sites))

    def findings(self, kind):
        return [finding for finding in self.report.findings if finding.kind == kind]

    def reasons(self):
        """Each finding but the contexts, as its reason, test name and bytes."""
        found = [finding for finding in self.report.findings if finding.reason != "context"]
        return sorted((f.reason, short(f.test) or f.fixture or "", f.bytes) for f in found)

    def test(self, name):
        return only(test for test in self.report.tests if short(test.id) == name)

    def outcomes(self):
        """The tests that pytest lists as failed or in error."""
        lines = [line.split() for line in self.out.splitlines()]
        listed = [line for line in lines if line[:1] in (["FAILED"], ["ERROR"])]
        return sorted((line[0], short(line[1])) for line in listed)


def short(test):
    return test and test.rpartition("::")[2]


class Lab:
    def __init__(self, path, simulator):
        self.path, self.simulator = path, simulator
        self.interpreter = sys.executable
        self.numbers = itertools.count()
        ours = ("GPUTRACE_", "PYTEST_", "LD_PRELOAD", "CI")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.prepend("PYTHONPATH", PROGRAMS)
        self.prepend("PATH", f"{Path(BINARY).parent}:{Path(sys.executable).parent}")
        self.env |= {"PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "200"}
        self.env["STRAYS"] = str(self.write("strays.txt", ""))
        self.write("pytest.ini", "[pytest]\n")
        if simulator:
            self.prepend("LD_LIBRARY_PATH", simulator)
            self.cards(80 << 30)

    def end_strays(self):
        """Ends the processes that tests/programs/strays.py noted, each by its pid and start."""
        for pid, ticks in map(str.split, (self.path / "strays.txt").read_text().splitlines()):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19] == ticks:
                    os.kill(int(pid), signal.SIGKILL)

    def prepend(self, variable, folder):
        self.env[variable] = ":".join(filter(None, [str(folder), self.env.get(variable)]))

    def cards(self, *sizes):
        """Fresh simulated cards."""
        state = self.path / f"cards-{next(self.numbers)}"
        state.mkdir()
        self.env["GPUTRACE_SIM_DIR"] = str(state)
        self.env["GPUTRACE_SIM_CARDS"] = ",".join(map(str, sizes))

    def use_pytest(self, release):
        """An older release. pytest-forked cannot carry the reports of the newest."""
        if release != pytest.version_tuple[0]:
            self.prepend("PYTHONPATH", outside.from_pypi(f"pytest=={release}.*"))
            self.env["PYTEST_ADDOPTS"] = "-p no:rerunfailures"

    def use_python(self, version):
        """Runs the plugin on another interpreter."""
        installed, links = (
            Path(importlib.util.find_spec("gputrace").origin).parents[1],
            self.path / "lib",
        )
        links.mkdir()
        for part in installed.glob("gputrace*"):
            (links / part.name).symlink_to(part)
        self.prepend(
            "PYTHONPATH",
            f"{links}:{outside.from_pypi('pytest==8.*', 'exceptiongroup', 'tomli==2.0.*')}",
        )
        self.env["GPUTRACE_BINARY"] = BINARY
        self.interpreter = outside.python(version)

    def use_torch(self, release="2.16", settings=""):
        """On a card, the PyTorch that is there. Otherwise PyPI's, on the runtime's stand-in."""
        self.env["PYTORCH_CUDA_ALLOC_CONF"] = settings
        if self.simulator:
            self.prepend("PYTHONPATH", outside.from_pypi(*outside.TORCH[release]))
            self.prepend("LD_PRELOAD", f"{self.simulator}/libgputrace_runtime.so")

    def remove_driver(self):
        self.env = {k: v for k, v in self.env.items() if not k.startswith("GPUTRACE_SIM")}
        self.env["LD_LIBRARY_PATH"] = self.env["LD_LIBRARY_PATH"].replace(str(self.simulator), "/")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def script(self, code, name="main.py"):
        """The code's first line is the file's second."""
        imports = "import os, sys, time, pytest; " if name.startswith("test_") else ""
        return self.write(name, f"{imports}from cu import *\n{textwrap.dedent(code).lstrip()}")

    def untraced(self, *command, directory=None, env=None, **options):
        # Files, since a process that the command leaves behind would keep a pipe open.
        out, err = (self.path / f"output-{next(self.numbers)}.txt" for _ in range(2))
        with out.open("w") as stdout, err.open("w") as stderr:
            options = {"cwd": self.path, "stdin": subprocess.DEVNULL, "timeout": 240, **options}
            variables = self.env | {name: str(value) for name, value in (env or {}).items()}
            words = [str(word) for word in command]
            done = subprocess.run(words, env=variables, stdout=stdout, stderr=stderr, **options)
        done.stdout, done.stderr = (path.read_text(errors="replace") for path in (out, err))
        return Run(self, directory, done)

    @contextlib.contextmanager
    def background(self, *command):
        """Runs untraced from its first line of output until its input is closed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=self.path, env=self.env, **pipes) as process:
            assert process.stdout.readline()
            yield process

    def gputrace(self, *arguments, **options):
        return self.untraced(BINARY, *arguments, **options)

    def new_directory(self):
        return self.path / f"run-{next(self.numbers)}"

    def preloaded(self, *command, env=None, **options):
        """With nothing but the library: no collector."""
        directory = self.new_directory()
        preloads = ":".join(filter(None, [self.env.get("LD_PRELOAD"), library()]))
        env = {"LD_PRELOAD": preloads, "GPUTRACE_DIR": directory, **(env or {})}
        return self.untraced(*command, directory=env["GPUTRACE_DIR"], env=env, **options)

    def run(self, *command, flags=(), **options):
        directory = self.new_directory()
        arguments = ["run", "--dir", directory, *flags, "--", *command]
        return self.gputrace(*arguments, directory=directory, **options)

    def python(self, code, **options):
        return self.preloaded(sys.executable, self.script(code), **options).succeeded()

    def bare_pytest(self, code, *arguments, **options):
        """With the library, and without the plugin."""
        suite = self.script(code, "test_suite.py")
        return self.preloaded(*PYTEST, *NO_PLUGIN, "-s", suite.name, *arguments, **options)

    def plugin(self, code, *arguments, env=None, **options):
        """pytest starts the tracing by itself. With the gate, a later check must agree with it."""
        directory = self.new_directory()
        if code is not None:
            self.script(code, "test_suite.py")
        env = {"GPUTRACE_DIR": directory, **(env or {})}
        command = [self.interpreter, *PYTEST[1:], *arguments]
        run = self.untraced(*command, directory=directory, env=env, **options)
        assert "INTERNALERROR" not in run.out + run.err, run
        if "--gputrace-fail" in arguments and run.status in (0, 1):
            failing = [finding for finding in run.report.findings if finding.fails]
            assert self.gputrace("check", directory).status in ((1,) if failing else (0, 3)), run
            live = run.out.partition("= gputrace =")[0]
            headings = ("LEAK ", "PEAK ", "ORPHAN ")
            blamed = [line for line in live.splitlines() if line.startswith(headings)]
            assert bool(blamed) == bool(failing) or "rerun" in run.out or "collector" in run.out
            assert run.status == 1 or not failing, run
        return run

    def gate(self, code, *arguments, wait=0.5, **options):
        return self.plugin(
            code, "--gputrace-fail", f"--gputrace-wait={wait}", *arguments, **options
        )

    def compile(self, source, *flags, name=None):
        """Builds a program or, with `-shared`, a library from tests/programs."""
        output = self.path / (name or Path(source).stem)
        folders = [f"-L{folder}" for folder in self.env.get("LD_LIBRARY_PATH", "").split(":")]
        command = ["cc", "-g", "-O1", "-fPIC", "-Wall", "-Werror", "-pthread", "-o", output]
        self.untraced(
            *command, PROGRAMS / source, *filter("-L".__ne__, folders), *flags
        ).succeeded()
        return output
