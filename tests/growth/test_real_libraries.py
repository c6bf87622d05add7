"""Growth and its holders with real PyTorch, transformers, Lightning and a notebook's kernel."""

import sys

import pytest

from harness import GIB, MIB, PROGRAMS, outside
from harness.lab import Lab, only

pytestmark = pytest.mark.slow

LIGHTNING = ["--no-deps", "pytorch-lightning==2.*", "lightning-utilities", "torchmetrics==1.*"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, simulator):
    lab = Lab(tmp_path_factory.mktemp("libraries"), simulator)
    lab.cards(16 * GIB)
    lab.use_torch()
    lab.prepend("PYTHONPATH", outside.from_pypi(*LIGHTNING))
    lab.env |= {"GPUTRACE_SIM_ZERO_SCALARS": "1", "OMP_NUM_THREADS": "1"}
    return lab.run(sys.executable, PROGRAMS / "library_loops.py", timeout=600).succeeded()


def growth_of(run, program):
    return [found for found in run.findings("growth") if found.pid == run.said[program][0]]


def test_sound_programs_have_no_failing_finding(run):
    sound = {pid: (name, status) for name, (pid, status) in list(run.said.items())[:11]}
    assert [program for program in sound.values() if program[1] != 0] == [], run
    failing = [found for found in run.report.findings if found.fails and found.pid in sound]
    assert [(sound[found.pid], found.message) for found in failing] == []


def test_a_kept_loss_is_one_finding_for_all_the_layers_of_its_graph(run):
    found = only(growth_of(run, "leaky_evaluation"))
    assert (found.fails, found.growth.steps) == (True, 12)
    assert found.bytes == pytest.approx(12 * found.growth.bytes_per_step, rel=0.01)
    assert found.held_by == ["kept by each.kept[0][1][*].<graph>, 12 tensors"]
    assert "`.detach()`" in found.fix


def test_a_lightning_module_that_keeps_its_losses_is_named(run):
    found = only(growth_of(run, "leaky_lightning"))
    # A batch, and the output of each Tanh.
    assert (found.fails, found.growth.steps) == (True, 36)
    assert found.growth.bytes_per_step == pytest.approx(12 * MIB, rel=0.01)
    assert only(found.held_by).endswith(".losses[*].<graph>, 36 tensors")


def test_a_running_total_is_named_from_the_frames_of_the_fatal_error(run):
    found = only(growth_of(run, "leaky_total"))
    assert (found.fails, found.growth.seconds_until_full) == (True, 0)
    assert found.held_by[0] == "kept by <locals of leaky_total>.total.<graph>"


def test_garbage_in_cycles_is_told_from_what_is_kept(run):
    found = only(growth_of(run, "leaky_cycles"))
    assert found.held_by[0].startswith("kept only by uncollected reference cycles")
    assert "gc.collect()" in found.fix


def test_one_forward_pass_that_does_not_fit_is_no_growth(run):
    assert run.said.too_deep_a_model[1] == 1
    assert growth_of(run, "too_deep_a_model") == []


def test_a_notebooks_cell_is_named_with_its_source_and_so_is_a_stored_traceback(lab):
    lab.cards(16 * GIB)
    lab.use_torch()
    lab.prepend("PYTHONPATH", outside.from_pypi("nbclient==0.*", "ipykernel==7.*"))
    lab.env |= dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR"], str(lab.path / "jupyter"))
    code = '''
        import nbclient, nbformat
        define = """import torch
        def fill(gib):
            first = torch.empty(gib << 30, dtype=torch.uint8, device="cuda")
            second = torch.empty(gib << 30, dtype=torch.uint8, device="cuda")"""
        cells = map(nbformat.v4.new_code_cell, [define, "fill(10)", "fill(4)"])
        book = nbformat.v4.new_notebook(cells=list(cells))
        nbclient.NotebookClient(book, allow_errors=True, startup_timeout=200).execute()
    '''
    run = lab.run(sys.executable, lab.script(code)).succeeded()
    refused = min(run.findings("oom"), key=lambda found: found.bytes)
    shown = [(it.file, it.line, it.source[:7]) for it in refused.stack if it.is_users and it.source]
    assert shown[:2] == [("cell 1", 4, "second "), ("cell 3", 1, "fill(4)")]
    kept = [(hold.how, hold.path, hold.bytes) for hold in run.process().kept_by]
    assert kept[0] == ("traceback", "sys.last_traceback.<locals of fill>.first", 10 * GIB)
