"""The composite action and the CI recipes. Their scripts are run here as the services would."""

import re
import sys

import pytest
import yaml

from harness import ROOT, outside, readers
from harness.installed import with_cu_installed
from harness.lab import is_running, only, parse

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
RECIPES = ROOT / "examples" / "ci"
PYTEST = "pytest -q -p no:cacheprovider"
LEAK = "kept = []\ndef test_leak(): kept.append(alloc(GIB))  # the line's text"
ENGINE = """
    def test_engine():
        worker = Worker(linger=120)
        worker.ask("alloc(GIB)")
        say(pid=worker.pid)
"""


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


class Job:
    """Runs the action's steps in order, under their conditions."""

    def __init__(self, lab, **inputs):
        given = {name.replace("_", "-"): value for name, value in inputs.items()}
        defaults = {name: it.get("default") for name, it in ACTION["inputs"].items()}
        self.values = {f"inputs.{name}": value for name, value in (defaults | given).items()}
        self.lab, self.steps, self.uploaded, self.failed = lab, {}, None, []
        self.summary = lab.write("summary.md", "")
        for step in ACTION["runs"]["steps"]:
            if self.is_due(step.get("if", "")):
                self.perform(step)
        self.outputs = {name: self.fill(it["value"]) for name, it in ACTION["outputs"].items()}

    def fill(self, text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda match: self.values.get(match[1], ""), text)

    def is_due(self, condition):
        terms = [term.split() for term in condition.split("&&") if term]
        comparisons = [term for term in terms if term != ["always()"]]
        return (["always()"] in terms or not self.failed) and all(
            (self.values.get(name) == text.strip("'")) == {"==": True, "!=": False}[sign]
            for name, sign, text in comparisons
        )

    def perform(self, step):
        if "uses" in step:
            self.uploaded = self.lab.path / self.fill(step["with"]["path"])
            return
        assert "${{" not in step["run"]
        output, script = self.lab.write("output", ""), self.lab.write("step.sh", step["run"])
        env = {name: self.fill(value) for name, value in step["env"].items()} | {
            "GITHUB_OUTPUT": output,
            "GITHUB_STEP_SUMMARY": self.summary,
            "GITHUB_WORKSPACE": self.lab.path,
            "RUNNER_TEMP": self.lab.path,
        }
        cwd = self.lab.path / self.fill(step.get("working-directory", "."))
        done = self.lab.untraced("bash", "-eo", "pipefail", script, env=env, cwd=cwd)
        self.steps[step["name"]], prefix = done, f"steps.{step.get('id')}"
        self.failed += [step["name"]] if done.status else []
        self.values[f"{prefix}.outcome"] = "failure" if done.status else "success"
        for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
            self.values[f"{prefix}.outputs.{name}"] = value


def test_a_leak_fails_the_job_with_a_summary_an_annotation_and_an_artifact(lab):
    lab.script(LEAK, "my project/test_suite.py")
    script = f'echo "it\'s $((1 + 1))"\n{PYTEST}'
    job = Job(lab, run=script, working_directory="my project", flags="--follow-exec\n--wait 1")
    assert (job.failed, job.outputs["verdict"]) == (["Judge"], "findings")
    assert job.steps["Trace"].out.startswith("it's 2\n")
    assert job.steps["Report"].out.startswith("::error file=my project/test_suite.py,line=3,")
    assert "the line's text" in job.summary.read_text()
    names = sorted(path.name for path in job.uploaded.iterdir())
    assert names == ["junit.xml", "report.html", "report.json", "run.gtpack"]
    assert parse((job.uploaded / "report.json").read_text()).verdict == "findings"

    job = Job(
        lab, run=PYTEST, working_directory="my project", fail_on="never", source_lines="false"
    )
    assert (job.failed, job.outputs["verdict"]) == ([], "findings")
    assert "the line's text" not in job.summary.read_text() + job.steps["Report"].out


def test_the_artifact_is_uploaded_when_the_command_fails_or_gputrace_is_killed(lab):
    lab.script("def test_sound(): free(alloc(GIB))", "test_suite.py")
    assert Job(lab, run=PYTEST).failed == []
    for ending in ("exit 7", "kill -9 $PPID"):
        job = Job(lab, run=f"{PYTEST}\n{ending}")
        assert (job.failed, job.outputs["verdict"]) == (["Trace"], "clean")
        assert lab.gputrace("check", job.uploaded / "run.gtpack").status == 0


def test_an_incomplete_trace_fails_the_job_only_if_asked(lab):
    lab.script("def test_killed(): os.kill(os.getpid(), 9)", "test_suite.py")
    for fail_on, failed in [("findings", []), ("incomplete", ["Judge"])]:
        job = Job(lab, run=f"{PYTEST} || true", fail_on=fail_on)
        assert (job.failed, job.outputs["verdict"]) == (failed, "incomplete")
    job = Job(lab, run="touch ran", fail_on="leaks")
    assert (job.failed, (lab.path / "ran").exists()) == (["Prepare"], False)


def test_it_reaps_what_the_command_left(lab):
    lab.script(ENGINE, "test_suite.py")
    job = Job(lab, run=f"{PYTEST} -s", flags="--wait 0", reap="true")
    assert job.failed == ["Judge"]
    assert not is_running(job.steps["Trace"].said.pid)


@pytest.mark.parametrize("on_sigterm", ["SIG_DFL", "SIG_IGN"])
def test_after_its_timeout_it_reports_reaps_and_uploads(lab, on_sigterm):
    """The hung test sets off `timeout`'s alarm itself, however slow pytest was to start."""
    hangs = f"""
    def test_hangs():
        import signal
        signal.signal(signal.SIGTERM, signal.{on_sigterm})
        alloc(MIB), say(runner=os.getpid())
        os.kill(int(os.environ["TIMER"]), signal.SIGALRM), time.sleep(120)
    """
    lab.script(ENGINE + hangs, "test_suite.py")
    script = f"read -r _ _ _ TIMER _ < /proc/$PPID/stat\nTIMER=$TIMER {PYTEST} -s\ntouch went-on"
    job = Job(lab, run=script, flags="--wait 0", reap="true", timeout="2m")
    assert (job.failed, job.steps["Trace"].status) == (["Trace"], 124)
    assert not (lab.path / "went-on").exists()
    assert not any(map(is_running, job.steps["Trace"].said.values()))
    assert "test_hangs did not finish" in job.summary.read_text()
    assert parse((job.uploaded / "report.json").read_text()).verdict == "findings"


def test_only_a_command_that_reaches_the_timeout_is_said_to_have(lab):
    for script, timeout, is_late in [("sleep 100", "1s", True), ("exit 124", "1", False)]:
        job = Job(lab, run=script, timeout=timeout)
        assert job.failed == ["Trace"]
        assert ("stopped at its timeout" in job.steps["Explain a time-out"].out) == is_late
    for timeout in ("0", "50 min", "1.5h"):
        assert Job(lab, run="true", timeout=timeout).failed == ["Prepare"]


def test_actionlint_accepts_the_example_and_shellcheck_the_scripts(lab):
    tools = outside.from_conda("actionlint", "shellcheck") / "bin"
    lab.prepend("PATH", tools)
    lab.untraced("git", "init", "-q").succeeded()
    lab.write(".github/actions/gputrace/action.yml", (ROOT / "action.yml").read_text())
    example = (RECIPES / "github.yml").read_text()
    lab.write(".github/workflows/gpu.yml", example)
    lab.untraced("actionlint").succeeded()
    lab.write(".github/workflows/gpu.yml", example.replace("reap:", "ripe:"))
    assert 'input "ripe" is not defined' in lab.untraced("actionlint").out
    for step in ACTION["runs"]["steps"]:
        lab.untraced(
            "shellcheck", "-s", "bash", lab.write("step.sh", step.get("run", ""))
        ).succeeded()


@pytest.mark.parametrize(
    ("schema", "path"),
    [("github-actions", ROOT / "action.yml"), ("gitlab-ci", RECIPES / "gitlab.yml")],
)
def test_the_files_fit_their_services_schemas(lab, schema, path):
    lab.prepend("PYTHONPATH", outside.from_pypi("check-jsonschema==0.*"))
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}"]
    lab.untraced(*check, path).succeeded()


def test_the_gitlab_recipe_fails_on_a_leak_and_leaves_its_artifacts(lab):
    job = only(yaml.safe_load((RECIPES / "gitlab.yml").read_text()).values())
    lab.script(LEAK, "test_suite.py")
    exports = [f'export {name}="{value}"' for name, value in job["variables"].items()]
    env = {"CI_PROJECT_DIR": lab.path, "CI_JOB_ID": 7}
    for part, status in [("script", 1), ("after_script", 0)]:
        assert lab.untraced("sh", "-ec", "\n".join(exports + job[part]), env=env).status == status
    document, _ = readers.junit((lab.path / job["artifacts"]["reports"]["junit"]).read_text())
    assert document.failures == 1
    assert (lab.path / only(job["artifacts"]["paths"]) / "run.gtpack").exists()
