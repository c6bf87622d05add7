"""How the plugin starts, its markers and settings, and the baseline."""

import json
import sys

import pytest

from harness import MIB
from harness.lab import PYTEST, library, only

LEAK = "def test_leak(): alloc(8 * MIB)"


def test_in_a_run_that_is_not_traced_it_does_nothing(lab):
    lab.write("pyproject.toml", "[tool.gputrace]\nfail = true")
    run = lab.plugin(f"@pytest.mark.gputrace_max_peak(1)\n{LEAK}", "--strict-markers").succeeded()
    assert "gputrace" not in run.out + run.err
    assert not run.directory.exists()


@pytest.mark.parametrize("launch", [["pytest"], [sys.executable, "-X", "dev", "-m", "pytest"]])
def test_any_flag_starts_tracing_and_conftest_runs_once(lab, launch):
    lab.script(LEAK, "test_suite.py")
    lab.write("conftest.py", "import sys; print(sys.flags.dev_mode, file=open('loads', 'a'))")
    run = lab.untraced(*launch, "--gputrace-wait=1").succeeded()
    assert "left by test_suite.py::test_leak" in run.out
    assert (lab.path / "loads").read_text() == f"{len(launch) > 1}\n"
    assert lab.gputrace("check").status == 1


def test_a_gate_that_cannot_load_the_library_is_a_usage_error(lab):
    lab.script(LEAK, "test_suite.py")
    main = "import pytest, sys; sys.exit(pytest.main(['{}']))"
    refused = lab.untraced(sys.executable, "-c", main.format("--gputrace-fail"))
    assert refused.status == pytest.ExitCode.USAGE_ERROR
    assert "gputrace run" in refused.err
    warned = lab.untraced(sys.executable, "-c", main.format("--gputrace")).succeeded()
    assert "cannot trace this run" in warned.err
    assert lab.run(sys.executable, "-c", main.format("--gputrace-fail")).status == 1


def test_a_gate_that_cannot_record_is_a_usage_error(lab):
    run = lab.plugin(LEAK, "--gputrace-wait=0", env={"GPUTRACE_DIR": "/proc/run"}).succeeded()
    assert "cannot write to /proc/run" in only(run.err.splitlines())
    gated = lab.untraced(*PYTEST, "--gputrace-fail", env={"GPUTRACE_DIR": "/proc/run"})
    assert gated.status == pytest.ExitCode.USAGE_ERROR


def test_markers_allow_a_leak_and_limit_a_peak(lab):
    run = lab.gate("""
        allow, limit = pytest.mark.gputrace_allow_leak, pytest.mark.gputrace_max_peak
        @allow(reason="known")
        def test_any(): alloc(GIB)
        @allow("512MiB")
        def test_within(): alloc(512 * MIB)
        @allow("0.5 GB")
        def test_beyond(): alloc(512 * MIB)
        @limit("2g")
        def test_fits(): Worker().ask("free(alloc(2 * GIB))"), Worker.running[-1].stop()
        @limit(size=2 * GIB)
        def test_too_high(): free(alloc(2 * GIB + 1))
        @limit("lots")
        def test_bad_size(): pass
    """)
    assert run.outcomes() == [
        ("ERROR", "test_bad_size"),
        ("FAILED", "test_beyond"),
        ("FAILED", "test_too_high"),
    ]
    assert '"lots" is not a size' in run.out
    assert "test_too_high held 2.00 GiB at its peak, and its limit is 2.00 GiB" in run.out


SETTINGS = (
    '[project]\nname = "é"\n\n[tool.gputrace]\nfail = true\nmin-leak = "16 MiB"\nwait = 0.5\n'
)


@pytest.mark.parametrize(
    "saved",
    [
        SETTINGS.encode(),
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        SETTINGS.replace("\n", "\r\n").encode("utf-16"),
        SETTINGS.replace("min-leak", "min_leak").encode("cp1252"),
    ],
    ids=["plain", "notepad", "powershell", "ansi"],
)
def test_settings_read_the_same_however_they_were_saved(lab, saved):
    (lab.path / "pyproject.toml").write_bytes(saved)
    # pytest itself reads no more than UTF-8, so it is kept from this file.
    run = lab.plugin(f"{LEAK}\ndef test_large(): alloc(16 * MIB)", "--gputrace", "-c", "pytest.ini")
    assert run.outcomes() == [("FAILED", "test_large")]


def test_flags_outrank_variables_which_outrank_the_file_and_a_run_keeps_its_own(lab):
    lab.write("pyproject.toml", '[tool.gputrace]\nmin-leak = "1g"\nwait = 1')
    assert lab.plugin(LEAK, "--gputrace-fail").status == 0
    run = lab.plugin(
        LEAK,
        "--gputrace-fail",
        "--gputrace-wait=3",
        env={"GPUTRACE_MIN_LEAK": "1m", "GPUTRACE_WAIT": 2},
    )
    assert run.status == 1
    assert json.loads(only(run.directory.glob("settings*")).read_text())["wait"]["secs"] == 3
    assert lab.gputrace("check", run.directory, env={"GPUTRACE_MIN_LEAK": "1g"}).status == 1


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("wiat = 3", ["`wiat`", "did you mean `wait`", "pyproject.toml"]),
        ("minleak = '1m'", ["`minleak`", "did you mean `min-leak`"]),
        ("warm-up = 'huge'", ["`warm-up`", "not a size"]),
        ("wait = -1", ["`wait`", "not a time"]),
        ("fail = 'maybe'", ["`fail`", "neither true nor false"]),
        ("wait = [1, 2]", ["`wait`", "not a list"]),
        ("baseline = 'gone.json'", ["baseline is missing", "gone.json"]),
        ("baseline = 'pytest.ini'", ["is not a baseline"]),
    ],
)
def test_a_bad_setting_is_an_error_that_names_it(lab, line, parts):
    lab.write("pyproject.toml", f"[tool.gputrace]\n{line}")
    runs = [lab.plugin(LEAK, "--gputrace"), lab.preloaded(*PYTEST), lab.run("true")]
    assert [run.status for run in runs] == [4, 4, 2]
    assert all(part in run.err for run in runs for part in parts), runs


def test_a_baseline_excuses_known_leaks_after_their_lines_move_but_not_their_growth(lab):
    suite = "{}def test_old(): alloc({} * MIB)\ndef test_engine(): Worker().ask('alloc(GIB)')\n"
    first = lab.gate(suite.format("", 8))
    assert (
        "wrote 2 known leaks" in lab.gputrace("baseline", first.directory, "-o", "known.json").err
    )
    path = lab.path / "known.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    lab.write("pyproject.toml", '[tool.gputrace]\nbaseline = "known.json"')

    moved = lab.gate(suite.format("def test_first(): pass\n\n\n", 8), wait=1000).succeeded()
    assert {
        (finding.kind, finding.bytes / MIB) for finding in moved.report.findings if finding.bytes
    } == {("one-time", 8), ("one-time", 1024)}
    assert len(json.loads(lab.gputrace("baseline", moved.directory).out)["leaks"]) == 2
    grown = lab.gate(suite.format("def test_new(): alloc(2 * MIB)\n", 9))
    assert grown.outcomes() == [("FAILED", "test_new"), ("FAILED", "test_old")]

    path.write_text('{"gputrace_baseline": 2, "other": []}')
    assert "baseline version 2" in lab.gate(None).err


def test_a_pytest_inside_a_test_sums_up_only_its_own(lab):
    lab.write("inner/test_inner.py", "from cu import *\ndef test_inner(): free(alloc(MIB))")
    code = f"""
        {LEAK}
        def test_outer():
            command = ["pytest", "inner", "--gputrace-fail"]
            inner = subprocess.run(command, capture_output=True, text=True)
            assert inner.returncode == 0 and "gputrace: clean (1 test" in inner.stdout, inner.stdout
    """
    assert lab.gate(code, "test_suite.py").outcomes() == [("FAILED", "test_leak")]


def test_the_package_knows_its_library(lab):
    run = lab.untraced(
        sys.executable, "-c", "import gputrace as g; print(g.library_path(), g.is_traced())"
    )
    assert run.out == f"{library()} False\n"
    assert lab.untraced(sys.executable, "-m", "gputrace", "lib").out == f"{library()}\n"


@pytest.mark.parametrize("launch", ["untraced", "run"])
def test_following_is_turned_on_even_in_a_run_that_is_traced_already(lab, launch):
    code = """
        def test_idle(): time.sleep(0.05)
        def test_hides():
            variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            Worker(env=variables).ask("alloc(GIB)")
        def test_after(): time.sleep(0.5)
    """
    assert only(lab.gate(code).findings("blind")).test == "test_suite.py::test_hides"
    flags = ["--gputrace-fail", "--gputrace-wait=0", "--gputrace-follow-exec"]
    assert getattr(lab, launch)(*PYTEST, *flags).outcomes() == [("FAILED", "test_hides")]
