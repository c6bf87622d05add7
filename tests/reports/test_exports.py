"""Each export, read back by a reader that is not ours."""

import collections
import pickle
import pickletools
import re
import sys

import pytest

from harness import GIB, MIB, outside, readers
from harness.installed import with_cu_installed
from harness.lab import only, parse

SUITE = """
    kept = []
    def load(size): return alloc(size)
    def test_spike(): free(load(5 * GIB))
    def test_leak(): kept.append(load(GIB))
    def test_engine():
        kept.append(Worker(visible=1))
        kept[-1].ask("alloc(2 * GIB)")
    def test_refused():
        with pytest.raises(RuntimeError): alloc(90 * GIB)
"""
TOTALS = {"peak": 7 * GIB, "held": 3 * GIB, "leaked": 3 * GIB, "tensors-peak": 0}
TENSORS = """
    import torch
    def tensor(size): return torch.empty(size, dtype=torch.uint8, device="cuda")
    kept = [tensor(size) for size in (512, 3 * MIB, 50 * MIB, 30 * MIB)]
    del kept[2]
    tensor(GIB)
    say(allocated=torch.cuda.memory_allocated(), reserved=torch.cuda.memory_reserved())
    say(peak=torch.cuda.max_memory_allocated())
    os._exit(0)
"""
READ_SNAPSHOT = """
    import json, pickle, sys
    from torch.cuda import _memory_viz as viz
    snapshot = pickle.load(open(sys.argv[1], "rb"))
    stacks = viz.memory(snapshot, format_flamegraph=lambda lines: lines)
    print(json.dumps({"stacks": stacks, "sum": viz.segsum(snapshot), "trace": viz.trace(snapshot)}))
"""


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


@pytest.fixture
def run(lab):
    lab.cards(80 * GIB, 80 * GIB)
    return lab.bare_pytest(SUITE, env={"GPUTRACE_WAIT": 0}).succeeded()


def export(lab, run, name, *flags):
    """The file's ending chooses the format."""
    lab.gputrace("report", run.directory, "-o", name, *flags).succeeded()
    return lab.path / name


def folded(path):
    gprof2dot = readers.library("gprof2dot", "gprof2dot==2025.*")
    with path.open() as file:
        profile = gprof2dot.CollapseParser(file).parse()
    own = {it.name: it[gprof2dot.SAMPLES] for it in profile.functions.values()}
    return profile[gprof2dot.SAMPLES], own


def test_folded_stacks_have_the_totals_of_the_report(lab, run):
    for measure in ("peak", "held", "leaked"):
        total, own = folded(export(lab, run, "run.folded", "--measure", measure))
        assert total == TOTALS[measure]
        assert "test_suite.py:3 in load" in own
    lines = (lab.path / "run.folded").read_text().splitlines()
    leak = only(line for line in lines if line.endswith(f" {GIB}"))
    assert leak.startswith("GPU 0;test_suite.py::test_leak;")
    assert ";test_suite.py:5 in test_leak;test_suite.py:3 in load;" in leak


@pytest.mark.slow
def test_go_reads_the_pprof_profile(lab, run):
    profile = export(lab, run, "run.pb.gz", "--measure=leaked")
    pprof = min(outside.from_conda("go-nocgo=1.23").glob("go/pkg/tool/*/pprof"))

    def read(*flags):
        return lab.untraced(pprof, "-symbolize=none", "-unit=B", *flags, profile).succeeded().out

    for measure, total in TOTALS.items():
        assert re.search(rf"of {total}B? total", read("-top", f"-sample_index={measure}"))
    top = read("-top", "-lines", "-tagfocus=owner=test_leak")
    assert "Type: leaked" in top
    assert re.search(rf" {GIB}B +[\d.]+% +load \S+/test_suite.py:3\n", top)


def test_perfetto_has_the_peaks_the_tests_and_the_largest_blocks(lab, run):
    protos = readers.library("perfetto.protos.perfetto.trace.perfetto_trace_pb2", "perfetto==0.*")
    trace = protos.Trace.FromString(export(lab, run, "run.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size

    paths, events = {0: ()}, collections.defaultdict(list)
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            paths[track.uuid] = (*paths[track.parent_uuid], track.name)
            assert (
                not track.HasField("counter") or track.counter.unit == track.counter.UNIT_SIZE_BYTES
            )
        else:
            events[paths[packet.track_event.track_uuid]].append(packet.track_event)
    for card in run.report.devices:
        counter = events[f"GPU {card.index} (simulated)", "allocated"]
        assert {event.type for event in counter} == {protos.TrackEvent.TYPE_COUNTER}
        assert max(event.counter_value for event in counter) == card.peak_bytes > 0

    tests = events[f"runner, pid {run.report.tests[0].pid}", "tests"]
    begin, end = protos.TrackEvent.TYPE_SLICE_BEGIN, protos.TrackEvent.TYPE_SLICE_END
    assert [event.type for event in tests] == [begin, end] * 4
    assert [event.name for event in tests[::2]] == [test.id for test in run.report.tests]
    figures = {note.name: note.uint_value for note in tests[2].debug_annotations}
    assert figures == {"peak_bytes": GIB, "leaked_bytes": GIB}
    refusal = only(events["GPU 0 (simulated)", "out of memory"])
    assert (refusal.type, refusal.name) == (protos.TrackEvent.TYPE_INSTANT, "90.00 GiB refused")
    blocks = [event.name for event in events["GPU 0 (simulated)", "largest allocations"]]
    assert "5.00 GiB at test_suite.py:4 in test_spike" in blocks


def test_a_snapshot_is_of_one_process_which_need_not_use_pytorch(lab, run):
    engine = only(leak for leak in run.report.findings if leak.bytes == 2 * GIB).pid
    for flags, expected in [([], (0, GIB)), (["--pid", engine], (1, 2 * GIB))]:
        snapshot = pickle.loads(export(lab, run, "run.pickle", *flags).read_bytes())
        segment = only(snapshot["segments"])
        assert (segment["device"], only(segment["blocks"])["size"]) == expected
    # The web viewer has an unpickler of its own, which takes integers of up to eight bytes.
    data = (lab.path / "run.pickle").read_bytes()
    assert max(data[at + 1] for op, _, at in pickletools.genops(data) if op.name == "LONG1") <= 8
    wrong = lab.gputrace("report", run.directory, "--format=pytorch", "--pid=1")
    assert wrong.status == 2
    assert f"pid {engine} " in wrong.err
    assert lab.gputrace("report", run.directory, "--pid=1").status == 2


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_pytorch_reads_the_snapshot_and_finds_its_own_totals(lab, settings):
    lab.use_torch(settings=settings)
    run = lab.python(TENSORS)
    path = export(lab, run, "run.pickle")
    read = parse(lab.untraced(sys.executable, lab.write("read.py", READ_SNAPSHOT), path).out)
    sizes = collections.Counter()
    for line in read.stacks.splitlines():
        stack, _, size = line.rpartition(" ")
        sizes["main.py:3:tensor" in stack] += int(size)
    assert (sizes[True], sizes.total()) == (run.said.allocated, run.said.reserved)
    assert "total_allocated: 33.0MiB" in read.sum
    assert len(re.findall(r"^del ", read.trace, re.MULTILINE)) == 2

    level = peak = 0
    for entry in pickle.loads(path.read_bytes())["device_traces"][0]:
        level += {"alloc": 1, "free_completed": -1}.get(entry["action"], 0) * entry["size"]
        peak = max(peak, level)
    assert (level, peak) == (run.said.allocated, run.said.peak)
    assert folded(export(lab, run, "run.folded", "--measure=tensors-peak"))[0] == run.said.peak
    assert run.said.allocated == 33 * MIB + 512
    readers.fits_schema(lab, run.report)
