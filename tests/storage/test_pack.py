"""A run in one file: the same report anywhere, and nothing that should have stayed behind."""

import shutil
import signal
import subprocess
import sys

import pytest

from harness import GIB, MIB, outside
from harness.installed import with_cu_installed
from harness.lab import BINARY, NO_PLUGIN, PYTEST, library, only, parse, wait_until

SUITE = """
    import ctypes
    kept = []
    def test_python():
        kept.append(alloc(GIB))  # a line of source
    def test_native():
        start()
        ctypes.CDLL("./libkeeper.so").keep()
"""
KEEPER = """
    int cuMemAlloc_v2(unsigned long long *, unsigned long);
    unsigned long long kept;
    int keep(void) {
        return cuMemAlloc_v2(&kept, 64 << 20) + 1;
    }
"""
HEADER = 20


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


def pack(lab, run, *flags, name="run.gtpack"):
    lab.gputrace("pack", run, "-o", name, *flags).succeeded()
    return lab.path / name


def report(lab, run, **options):
    return parse(lab.gputrace("report", run, "--format=json", **options).succeeded().out)


def unpacked(path):
    """The archive, by zstd's own program."""
    return subprocess.check_output([outside.program("zstd"), "-dcq", path])


@pytest.fixture
def run(lab):
    lab.compile(lab.write("keeper.c", KEEPER), "-shared", "-l:libcuda.so.1", name="libkeeper.so")
    return lab.bare_pytest(SUITE).succeeded()


def test_the_report_is_the_same_with_none_of_the_files_and_no_driver(lab, run):
    lab.env["GPUTRACE_MIN_LEAK"] = "2MiB"
    before, packed = run.report, pack(lab, run.directory)
    native = only(leak for leak in run.findings("leak") if leak.bytes == 64 * MIB)
    assert any(f.function == "keep" and "cuMemAlloc_v2(&kept" in f.source for f in native.stack)
    outputs = [lab.gputrace(command, run.directory).out for command in ("check", "baseline")]

    shutil.rmtree(run.directory)
    (lab.path / "libkeeper.so").unlink()
    (lab.path / "keeper.c").unlink()
    lab.write("test_suite.py", "another machine's file\n" * 20)
    lab.remove_driver()
    lab.env["GPUTRACE_MIN_LEAK"] = "9GiB"
    assert report(lab, packed) == before
    assert [lab.gputrace(command, packed).out for command in ("check", "baseline")] == outputs
    assert lab.gputrace("check", packed).status == 1
    assert packed.stat().st_mode & 0o777 == 0o600


def test_source_lines_can_be_left_out_and_are_then_not_read_from_this_machine(lab, run):
    whole = pack(lab, run.directory)
    assert b"a line of source" in unpacked(whole)
    for origin in (run.directory, whole):
        bare = pack(lab, origin, "--no-source", name="bare.gtpack")
        assert b"a line of source" not in unpacked(bare)
        site = only(f for f in report(lab, bare).findings if f.bytes == GIB).site
        assert (site.function, site.line, site.source) == ("test_python", 5, None)


def test_secrets_and_the_environment_stay_behind(lab):
    server = """
        import setproctitle
        alloc(GIB); time.sleep(0.11)
        setproctitle.setproctitle("server --api-key secret-in-title --port 80")
        alloc(GIB)
    """
    command = [sys.executable, lab.script(server), "--token", "secret-in-flag", "--port=8123"]
    env = {"MY_VALUE": "secret-in-variable", "GPUTRACE_SHARED": "serve --token=secret-in-setting"}
    run = lab.run(*command, env=env).succeeded()
    (run.directory / "notes.txt").write_text("secret-in-file")
    archive = unpacked(pack(lab, run.directory))
    assert b"--port=8123" in archive
    assert b"secret-in" not in archive
    assert run.process().name == "server --api-key *** --port 80"
    assert "secret-in" not in run.err + (run.directory / "report.html").read_text()
    assert report(lab, "run.gtpack") == run.report


def test_a_shared_server_is_known_by_a_command_line_with_a_secret(lab):
    suite = """
        def test_asks():
            command = [sys.executable, "server.py", "--token", "abcdef"]
            global server
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            server.stdout.readline()
        def test_next(): pass
    """
    lab.script("alloc(GIB); print(flush=True); sys.stdin.read()", "server.py")
    run = lab.bare_pytest(suite, env={"GPUTRACE_SHARED": "* server.py --token abcdef"})
    assert run.reasons() == [("shared", "", GIB)]
    assert report(lab, pack(lab, run.directory)) == run.report


def test_a_run_that_is_going_and_then_killed_is_packed_without_a_false_leak(lab):
    suite = """
        @pytest.fixture(scope="session")
        def worker(): return Worker()
        @pytest.mark.parametrize("n", range(5000))
        def test_busy(worker, n):
            address = worker.ask("alloc(GIB)")
            if n == 20: open("going", "w").close()
            time.sleep(0.002)
            worker.ask(f"free({address})")
    """
    lab.script(suite, "test_suite.py")
    env = lab.env | {"LD_PRELOAD": library(), "GPUTRACE_DIR": str(lab.path / "run")}
    quiet = {"cwd": lab.path, "env": env, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*PYTEST, *NO_PLUGIN], **quiet) as runner:
        wait_until((lab.path / "going").exists, "the first tests")
        names = [pack(lab, "run", name=f"{number}.gtpack") for number in range(4)]
        runner.send_signal(signal.SIGKILL)
    reports = [report(lab, name) for name in names]
    assert 20 <= len(reports[0].tests) < len(reports[-1].tests)
    assert all(found.verdict != "findings" for found in reports)
    assert any(b'"until":null' not in unpacked(name) for name in names)
    assert report(lab, pack(lab, "run")) == report(lab, "run")


def test_a_process_that_makes_tensors_while_it_is_packed_is_not_packed_as_damaged(lab):
    """`pack` has begun on the log, and waits at a full pipe while the ring is written over."""
    code = """
        import tensors
        kept = [tensors.make(GIB) for _ in range(3)]
        tensors.churn(60_000)
        open("ready", "w").close()
        while not os.path.exists("packing"): time.sleep(0.01)
        tensors.churn(200_000)
        open("churned", "w").close()
        time.sleep(600)
    """
    env = lab.env | {"LD_PRELOAD": library(), "GPUTRACE_DIR": str(lab.path / "run")}
    with subprocess.Popen([sys.executable, lab.script(code)], cwd=lab.path, env=env) as program:
        try:
            wait_until((lab.path / "ready").exists, "the first tensors")
            command = [BINARY, "pack", "run", "-o", "-"]
            with subprocess.Popen(command, cwd=lab.path, stdout=subprocess.PIPE) as packing:
                begun = packing.stdout.read(HEADER + 1)
                (lab.path / "packing").touch()
                wait_until((lab.path / "churned").exists, "the later tensors")
                (lab.path / "run.gtpack").write_bytes(begun + packing.stdout.read())
        finally:
            program.kill()
    found = report(lab, "run.gtpack")
    assert [it.message for it in found.findings if "byte" in it.message] == []
    assert sum(site.total_allocations for site in only(found.processes).tensor_sites) == 60_003


def test_a_damaged_log_is_packed_as_damaged(lab, run):
    log = max(run.directory.glob("*.gtlog"), key=lambda path: path.stat().st_size)
    data = bytearray(log.read_bytes())
    data[data.index(b"test_native")] ^= 1
    log.write_bytes(data)
    found = report(lab, pack(lab, run.directory))
    assert found == run.report
    assert any("is damaged at byte" in finding.message for finding in found.findings)


def test_it_goes_through_pipes(lab, run):
    line = '"$0" pack "$1" -o - | "$0" report /dev/stdin --format json'
    assert parse(lab.untraced("sh", "-c", line, BINARY, run.directory).out) == run.report


def test_a_file_that_cannot_be_read_gets_exit_2_and_the_cause(lab, run):
    data = pack(lab, run.directory).read_bytes()
    scratch = lab.path / "scratch"
    scratch.mkdir()
    shutil.make_archive(lab.path / "artifact", "zip", lab.path, "run.gtpack")
    for content, cause in [
        (b"", "is empty"),
        (b"\x89PNG\r\n" * 9, "not one that `gputrace pack` wrote"),
        ((lab.path / "artifact.zip").read_bytes(), "is a zip archive; unzip it"),
        (data[:10], "is cut short"),
        (data[: len(data) // 2], "is cut short"),
        (data[:-1], "is cut short"),
        (data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        (data[:16] + b"\x07\0\0\0" + data[HEADER:], "version 7, and this gputrace reads up to"),
    ]:
        (lab.path / "bad.gtpack").write_bytes(content)
        done = lab.gputrace("check", "bad.gtpack", env={"TMPDIR": scratch})
        assert (done.status, done.out) == (2, "")
        assert done.err.startswith("gputrace: bad.gtpack ")
        assert cause in only(done.err.splitlines())
    done = lab.gputrace("check", "run.gtpack", env={"GPUTRACE_MAX_UNPACKED": "1KiB"})
    assert done.status == 2
    assert "unpacks to more than 1.00 KiB" in done.err
    assert not list(scratch.iterdir())


def test_a_failed_pack_leaves_the_earlier_file_as_it_was(lab, run):
    packed = pack(lab, run.directory)
    data, names = packed.read_bytes(), set(lab.path.glob(".*"))
    lab.write("fake/1-1-0-00000000.gtlog", "no log " * 20)
    done = lab.gputrace("pack", "fake", "-o", packed)
    assert done.status == 2
    assert "not a gputrace log" in done.err
    assert (packed.read_bytes(), set(lab.path.glob(".*"))) == (data, names)
    assert "No such file or directory" in lab.gputrace("pack", run.directory, "-o", "no/x").err


def test_a_secret_in_a_holders_path_is_masked(lab):
    code = """
        clients = {}
        def test_connects(): clients[os.environ["DATABASE"]] = alloc(GIB)
    """
    run = lab.gate(code, env={"DATABASE": "db://me:hunter2@host"})
    assert "clients['db://me:***@host']" in run.out
    assert b"hunter2" not in unpacked(pack(lab, run.directory))
    assert report(lab, "run.gtpack") == run.report


def test_no_other_command_writes_over_a_packed_file(lab, run):
    pack(lab, run.directory)
    packed = (lab.path / "run.gtpack").rename(lab.path / "artifact")
    before = packed.read_bytes()
    for command in ["report", packed], ["baseline", packed], ["diff", packed, packed]:
        for name in packed, "new.gtpack":
            refused = lab.gputrace(*command, "-o", name)
            assert (refused.status, "is for a packed run" in refused.err) == (2, True)
    assert packed.read_bytes() == before
    assert "names no format" in lab.gputrace("report", packed, "-o", "a.csv").succeeded().err
    assert lab.gputrace("report", packed, "-o", "a.txt").succeeded().err == ""
