"""What a released version wrote, every later one reads. Never make these files again to pass."""

import gzip
import json
import shutil
import tarfile

import pytest

from harness import MIB, ROOT
from harness.lab import only, parse, short

FROZEN = ROOT / "tests" / "frozen"
VERSIONS = pytest.mark.parametrize("version", ["1", "2"])
# Sentences may be reworded.
PROSE = {"message", "details", "effects", "fix", "notes", "site_label", "text"}
# A folder gets these from the programs that ran, which are not here.
RESOLVED = {"stack", "site", "distinct_site", "stored_at", "caller", "callers", "through", "lines"}
FAILING = {
    "test_abandons_its_engine": 5000 * MIB,
    "forgetful": 32 * MIB,
    "test_keeps_a_tensor": 16 * MIB,
    r"test_leaks[gr\xf6\xdfe <1>]": 8 * MIB,
}


def corrected(fields):
    """Version 1 wrongly called code with no file the user's own."""
    return fields | {"is_users": False} if fields.get("file") == "<string>" else fields


def stored(path):
    return json.loads(gzip.decompress(path.read_bytes()), object_hook=corrected)


def differences(then, now, ignored, path="report"):
    """Fields may have been added since. An oom's `cause` is a sentence too."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - ignored:
            yield from differences(then[key], now.get(key, "missing"), ignored, f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, ignored, f"{path}[{index}]")
    elif then != now and not path.endswith(".oom.cause"):
        yield f"{path} was {then!r:.200}, and is {now!r:.200}"


@VERSIONS
@pytest.mark.parametrize(("form", "ignored"), [("run", PROSE | RESOLVED), ("run.gtpack", PROSE)])
def test_a_frozen_run_opens_whole_with_the_same_findings_and_figures(lab, version, form, ignored):
    lab.remove_driver()
    checked = lab.gputrace("check", FROZEN / version / form, "--format=json")
    assert checked.status == 1, checked
    report = parse(checked.out)
    failing = [finding for finding in report.findings if finding.fails]
    assert {short(it.test) or it.fixture: it.bytes for it in failing} == FAILING
    assert [it.site.line for it in failing if it.are_tensors] == [45]
    assert {"oom", "one-time"} <= {finding.kind for finding in report.findings}
    assert [finding for finding in report.findings if finding.kind == "blind"] == []
    assert report.devices[0].fullest.total_bytes == 8192 * MIB, "the collector's samples"
    assert list(differences(stored(FROZEN / version / "report.json.gz"), report, ignored)) == []


@pytest.mark.parametrize("version", ["2"])
def test_a_frozen_compacted_run_opens_whole_with_the_figures_that_its_server_counted(lab, version):
    lab.remove_driver()
    folder = FROZEN / version
    with tarfile.open(folder / "server.tar.xz") as archive:
        archive.extractall(lab.path)
    assert list(lab.path.glob("server/*.gtpast"))
    said = parse((folder / "server-said.txt").read_text().partition("said ")[2])
    for run, ignored in [
        (lab.path / "server", PROSE | RESOLVED),
        (folder / "server.gtpack", PROSE),
    ]:
        report = parse(lab.gputrace("report", run, "--format=json").succeeded().out)
        growth = only(finding for finding in report.findings if finding.fails)
        assert (growth.bytes, only(report.devices).peak_bytes) == (said.held, said.peak)
        assert list(differences(stored(folder / "server.json.gz"), report, ignored)) == []


@pytest.mark.parametrize("version", ["2"])
def test_a_frozen_plan_is_read_whole_and_still_schedules_its_suite(lab, version):
    plan = FROZEN / version / "plan.json"
    again = parse(lab.gputrace("plan", plan, "-o", "-").succeeded().out)
    assert list(differences(parse(plan.read_text()), again, set())) == []
    shutil.copy(FROZEN / "suite.py", lab.path)
    run = lab.plugin(None, "suite.py", "-k", "sound", "-n1", f"--gputrace-schedule={plan}")
    test = only(only(run.succeeded().report.schedules).tests)
    assert (test.why, only(test.cards).has_outgrown) == (None, False)
    assert only(test.cards).planned_bytes >= (128 + 64) * MIB


@VERSIONS
def test_a_frozen_baseline_still_excuses_its_leaks(lab, version):
    shutil.copy(FROZEN / "suite.py", lab.path)
    shutil.copy(ROOT / "tests" / "programs" / "cu.py", lab.path)
    arguments = ["suite.py", "-k", "leak or Fixture or abandons"]
    assert len(lab.gate(None, *arguments).outcomes()) == 4
    lab.gate(
        None, *arguments, env={"GPUTRACE_BASELINE": FROZEN / version / "baseline.json"}
    ).succeeded()
