"""What a released version wrote, every later one reads. Never make these files again to pass."""

import gzip
import json
import shutil

import pytest

from harness import MIB, ROOT
from harness.lab import parse, short

FROZEN = ROOT / "tests" / "frozen"
VERSIONS = pytest.mark.parametrize("version", ["1"])
# Sentences may be reworded.
PROSE = {"message", "details", "fix", "notes"}
# A folder gets these from the programs that ran, which are not here.
RESOLVED = {"stack", "site"}
FAILING = {
    "test_abandons_its_engine": 5000 * MIB,
    "forgetful": 32 * MIB,
    "test_keeps_a_tensor": 16 * MIB,
    r"test_leaks[gr\xf6\xdfe <1>]": 8 * MIB,
}


def differences(then, now, ignored, path="report"):
    """Fields may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then.keys() - ignored:
            yield from differences(then[key], now.get(key, "missing"), ignored, f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, ignored, f"{path}[{index}]")
    elif then != now:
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
    then = json.loads(gzip.decompress((FROZEN / version / "report.json.gz").read_bytes()))
    assert list(differences(then, report, ignored)) == []


@VERSIONS
def test_a_frozen_baseline_still_excuses_its_leaks(lab, version):
    shutil.copy(FROZEN / "suite.py", lab.path)
    shutil.copy(ROOT / "tests" / "programs" / "cu.py", lab.path)
    arguments = ["suite.py", "-k", "leak or Fixture or abandons"]
    assert len(lab.gate(None, *arguments).outcomes()) == 4
    lab.gate(
        None, *arguments, env={"GPUTRACE_BASELINE": FROZEN / version / "baseline.json"}
    ).succeeded()
