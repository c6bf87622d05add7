"""The cards' samples where NVML tells only a part, or tells it at an awkward moment."""

import sys

import pytest

from harness import GIB
from harness.lab import BYSTANDER, only, parse
from test_collector import CONTEXT, misreport

# The script waits for a sample of its own, so that the collector's timer does not matter.
SAMPLE = (
    "from gputrace._collector import Collector; sample = lambda: Collector.shared().ask('sample')"
)


def parts(sample):
    return sample.traced_bytes, sample.overhead_bytes, sample.unexplained_bytes


def test_a_process_that_is_exiting_still_explains_its_memory(lab):
    """The library records the exit, and then a later exit handler takes its time."""
    lab.write("slow.c", "#include <unistd.h>\n__attribute__((destructor)) void f() { sleep(1); }")
    lab.untraced("cc", "-shared", "-fPIC", "slow.c", "-o", "slow.so").succeeded()
    run = lab.run(sys.executable, lab.script("ctypes.CDLL('./slow.so'), alloc(GIB)")).succeeded()
    card = only(run.report.devices)
    assert (parts(card.fullest), parts(card.last)) == ((GIB, CONTEXT, 0), (0, 0, 0))


@pytest.mark.parametrize("quirk", ["none", "lingering", "keeps"])
def test_so_does_a_killed_one_until_the_card_has_its_memory_back(lab, quirk):
    misreport(lab, quirk)
    code = f"{SAMPLE}; (worker := Worker()).ask('alloc(GIB)'), sample(), worker.kill(), sample()"
    card = only(lab.run(sys.executable, lab.script(code)).succeeded().report.devices)
    assert parts(card.fullest) == (GIB, CONTEXT, 0)
    assert parts(card.last) == ((GIB, CONTEXT, 0) if quirk == "keeps" else (0, 0, 0))


def test_a_context_is_overhead_before_its_call_has_been_recorded(lab):
    symbols = lab.untraced("nm", "-D", f"{lab.simulator}/libcuda.so.1").out.splitlines()
    offset = only(line for line in symbols if line.endswith(" cuDevicePrimaryCtxRetain")).split()[0]
    code = f"""
        {SAMPLE}
        call("cuInit", 0), ctypes.CFUNCTYPE(c_int)(unhooked())(byref(c_uint64()), 0), sample()
    """
    run = lab.run(sys.executable, lab.script(code), env={"SYMBOL": offset}).succeeded()
    assert parts(only(run.report.devices).fullest) == (0, CONTEXT, 0)


def test_a_card_with_no_memory_figures_still_lists_its_processes(lab):
    misreport(lab, "unified")
    code = f"""
        {SAMPLE}
        hidden = Worker(env={{k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}})
        hidden.ask("alloc(2 * GIB)"), alloc(GIB), sample(), hidden.stop(), say(hidden=hidden.pid)
    """
    run = lab.run(sys.executable, lab.script(code)).succeeded()
    assert only(run.findings("blind")).pid == run.said.hidden
    card = only(run.report.devices)
    assert (card.fullest, card.total_bytes) == (None, 80 * GIB)
    assert any("no memory figures for GPU 0" in note for note in run.report.notes)


def test_the_live_commands_on_such_a_card(lab):
    misreport(lab, "unified")
    with lab.background(*BYSTANDER) as bystander:
        view = parse(lab.gputrace("ps", "--format=json").succeeded().out)
    assert (only(view.processes).pid, only(view.devices).free_bytes) == (bystander.pid, None)
    assert any("no memory figures for GPU 0" in note for note in view.notes)
    refused = lab.gputrace("wait", "--free", "1GiB")
    assert (refused.status, "no memory figures for GPU 0" in refused.err) == (2, True)


def test_a_report_says_when_nvml_would_not_list_the_processes(lab):
    misreport(lab, "unlisted")
    run = lab.run(sys.executable, lab.script("alloc(GIB)")).succeeded()
    assert any("would not list the processes on GPU 0" in note for note in run.report.notes)


@pytest.mark.parametrize(
    ("visible", "order", "selected"),
    [("0", "", [1]), ("1", "FASTEST_FIRST", [0]), ("0", "PCI_BUS_ID", [0]), ("GPU-a0", "", [1])],
)
def test_the_numbers_in_cuda_visible_devices_are_cudas_on_a_host_with_mixed_cards(
    lab, visible, order, selected
):
    lab.cards(8 * GIB, 4 * GIB)
    misreport(lab, "mixed")
    env = {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": order}
    view = parse(lab.gputrace("ps", "--format=json", env=env).succeeded().out)
    assert [card.index for card in view.devices if card.is_visible] == selected
    waited = lab.gputrace("wait", "--free", "6GiB", "--timeout=0", env=env)
    assert waited.status == (0 if selected == [1] else 2), waited


def test_wait_does_not_guess_where_the_driver_cannot_number_the_cards(lab):
    lab.cards(8 * GIB, 4 * GIB)
    refused = lab.gputrace("wait", "--free", "1GiB", env={"CUDA_VISIBLE_DEVICES": "0,0"})
    assert (refused.status, "CUDA_DEVICE_ORDER=PCI_BUS_ID" in refused.err) == (2, True)
