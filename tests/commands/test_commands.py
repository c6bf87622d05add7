"""The command line, and what it does with bad input."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import html5lib
import pytest

from harness import MIB
from harness.lab import BINARY, library, only, parse, wait_until

LEAKY = "def test_leak(): alloc(8 * MIB)\ndef test_sound(): free(alloc(GIB))"


def test_lib_prints_an_absolute_path_and_a_lone_binary_unpacks_its_own(lab):
    assert Path(library()).is_absolute()
    lone = lab.path / "gputrace"
    lone.write_bytes(Path(BINARY).read_bytes()), lone.chmod(0o755)
    unpacked = Path(
        lab.untraced(lone, "lib", env={"XDG_CACHE_HOME": lab.path / "cache"}).out.strip()
    )
    assert unpacked.is_relative_to(lab.path / "cache")
    assert unpacked.read_bytes() == Path(library()).read_bytes()
    spaced = {"XDG_CACHE_HOME": lab.path / "my cache", "TMPDIR": lab.path}
    assert " " not in lab.untraced(lone, "lib", env=spaced).succeeded().out


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", -9)])
def test_run_exits_as_its_command_did_and_leaves_standard_output_to_it(lab, script, status):
    run = lab.run("sh", "-c", f"echo hello; {script}")
    assert (run.status, run.out) == (status, "hello\n")
    assert run.err.endswith(f"report: {run.directory}/report.html\n")
    assert (run.report.verdict, run.report.processes) == ("clean", [])


def test_run_passes_a_signal_on_and_still_reports(lab):
    script = lab.script("alloc(MIB); open('ready', 'w').close(); time.sleep(100)")
    command = [BINARY, "run", "--dir", "run", sys.executable, script]
    with subprocess.Popen(command, cwd=lab.path, env=lab.env, stderr=subprocess.PIPE) as run:
        wait_until((lab.path / "ready").exists, "the program")
        run.terminate()
        assert b"report.html" in run.communicate()[1]
    assert run.returncode == -signal.SIGTERM


def test_run_names_a_missing_command_and_refuses_a_used_folder(lab):
    missing = lab.run("no-such-program")
    assert missing.status == 127
    assert "cannot run no-such-program" in missing.err
    again = lab.gputrace("run", "--dir", lab.run("true").directory, "--", "touch", "ran")
    assert (again.status, (lab.path / "ran").exists()) == (2, False)
    assert "already holds a run" in again.err


def test_with_no_driver_the_program_runs_as_usual(lab):
    lab.remove_driver()
    code = "import ctypes; ctypes.CDLL('libcuda.so.1')"
    plain, traced = (
        lab.untraced(sys.executable, "-c", code),
        lab.preloaded(sys.executable, "-c", code),
    )
    assert (traced.status, traced.err) == (1, plain.err)


@pytest.mark.parametrize("folder", ["/proc/run", "pytest.ini/run"])
@pytest.mark.parametrize("launch", ["preload", "run"])
def test_a_folder_that_cannot_be_written_costs_one_line(lab, folder, launch):
    script = lab.script("alloc(MIB); Worker().ask('alloc(MIB)'); print('done')")
    if launch == "run":
        run = lab.gputrace("run", "--dir", folder, sys.executable, script)
    else:
        run = lab.preloaded(sys.executable, script, env={"GPUTRACE_DIR": folder})
    assert (run.status, run.out) == (0, "done\n")
    assert folder in only(run.err.splitlines())


@pytest.mark.parametrize("command", ["report", "check"])
@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ([], "there is no run in ./gputrace-runs"),
        (["missing"], "missing does not exist"),
        (["empty"], "empty is empty"),
        (["photos"], "photos is not a gputrace run"),
        (["photos/cat.jpg"], "is a file"),
        (["fake"], "not a gputrace log"),
    ],
)
def test_what_is_no_run_is_refused_with_the_cause(lab, command, argument, cause):
    (
        (lab.path / "empty").mkdir(),
        lab.write("photos/cat.jpg", "cat"),
        lab.write("fake/a.gtlog", "x" * 99),
    )
    refused = lab.gputrace(command, *argument)
    assert (refused.status, refused.out) == (2, "")
    assert cause in refused.err


def test_a_newer_format_is_refused_with_both_versions(lab):
    run = lab.python("alloc(MIB)")
    with only(run.directory.glob("*.gtlog")).open("r+b") as log:
        log.seek(8), log.write(b"\x07")
    refused = lab.gputrace("report", run.directory)
    assert refused.status == 2
    assert "version 7" in refused.err
    assert "version 2" in refused.err


def test_a_cut_or_damaged_log_is_never_clean_and_never_a_leak(lab):
    run = lab.bare_pytest("def test_one(): free(alloc(GIB))\ndef test_two(): free(alloc(GIB))")
    assert lab.gputrace("check", run.directory).status == 0
    log = only(run.directory.glob("*.gtlog"))
    whole, chance = log.read_bytes(), random.Random(1)
    used = len(whole.rstrip(b"\0"))
    for _ in range(60):
        at, flipped = chance.randrange(64, used), bytearray(whole)
        flipped[at] ^= 1 << chance.randrange(8)
        for damaged in (whole[:at], flipped):
            log.write_bytes(damaged)
            assert lab.gputrace("check", run.directory).status in (2, 3), at


def test_the_latest_run_is_the_default_and_several_runs_make_one_report(lab):
    for size in (1, 2):
        lab.untraced(
            sys.executable, lab.script(f"alloc({size} * MIB)"), env={"LD_PRELOAD": library()}
        )
    assert only(parse(lab.gputrace("report", "--format=json").out).processes).held_bytes == 2 * MIB
    runs = list((lab.path / "gputrace-runs").iterdir())
    both = parse(lab.gputrace("report", "--format=json", *runs, runs[0]).out)
    assert (len(both.processes), len(both.devices)) == (2, 1)


def test_the_json_report_has_its_fixed_fields(lab):
    report = lab.bare_pytest(LEAKY).report
    finding, process, test = report.findings[0], report.processes[0], report.tests[0]
    assert (report.schema, report.simulated, report.verdict) == (1, True, "findings")
    for found, fields in [
        (report.devices[0], "uuid index total_bytes peak_bytes"),
        (process, "pid parent_pid name held_bytes sites"),
        (process.sites[0], "held_bytes bytes_at_peak stack"),
        (test, "id peak_bytes leaked_bytes devices"),
        (test.devices[0], "device before_bytes peak_bytes after_bytes"),
        (finding, "kind fails message bytes device pid test stack holders"),
        (finding.stack[0], "function file line"),
        (finding.holders[0], "pid test fixture bytes"),
    ]:
        assert set(fields.split()) <= set(found)
    assert process.parent_pid == os.getpid()


def test_users_text_stays_text_on_the_page_and_in_the_terminal(lab):
    run = lab.bare_pytest("""
        @pytest.mark.parametrize("text", [0], ids=["<script>alert(1)</script> (call) " + "x" * 300])
        def test_markup(text):
            open("/proc/self/comm", "w").write("<b>\\x1b[2J")
            driver.cuMemAlloc_v2(byref(c_uint64(start())), 8 * MIB)  # <img src=x onerror=alert(2)>
    """)
    assert lab.gputrace("report", run.directory, "-o", "page.html").succeeded().out == ""
    page = html5lib.parse((lab.path / "page.html").read_text(), namespaceHTMLElements=False)
    assert {element.tag for element in page.iter()}.isdisjoint({"img", "iframe"})
    assert len(page.findall(".//script")) == 2
    text = "".join(page.find(".//article").itertext())
    for part in ["8.00 MiB", "[<script>alert(1)</script> (call) xxx", "<img src=x", "<b>"]:
        assert part in text
    assert "(<b>\\u{1b}[2J)" in lab.gputrace("report", run.directory).out


def test_a_report_that_cannot_be_written_says_where(lab):
    refused = lab.gputrace("report", lab.python("alloc(MIB)").directory, "-o", "no/folder.html")
    assert refused.status == 2
    assert "cannot write no/folder.html" in refused.err
