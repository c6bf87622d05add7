"""Every form of the report shows one entry for each place to mend, on the line to mend."""

import re
import subprocess
import sys

import pytest

from harness import GIB, MIB, ROOT, TENSOR, outside
from harness.installed import with_cu_installed
from harness.lab import only, parse, short

RECORDED = ROOT / "tests" / "engines" / "recorded"
SUITE = f"""{TENSOR}
        LOSSES, REGISTRY = [], {{}}
        def buffer(size, gpu=0):
            start(gpu)
            return Tensor(size * MIB)
        @pytest.mark.parametrize("rows", range(1, 4))
        def test_sound(rows): buffer(rows), buffer(rows, 1)
        @pytest.mark.parametrize("epoch", range(4))
        def test_logs(epoch): LOSSES.append(buffer(100))
        def test_registers(): REGISTRY["net"] = buffer(5000, 1)
        def test_starves():
            start(1)
            alloc(4 * GIB)
        def test_huge():
            start(0)
            alloc(9 * GIB)
"""


@pytest.fixture
def lab(lab):
    return with_cu_installed(lab)


def line_of(lab, text):
    lines = (lab.path / "test_suite.py").read_text().splitlines()
    return only(number for number, line in enumerate(lines, 1) if text in line)


def written(lab, run, form):
    return lab.gputrace("report", run, "--format", form).succeeded().out


def entries(text):
    """Each entry of the terminal's report, as its lines."""
    return [it.splitlines() for it in re.findall(r"(?m)^[A-Z-]{3,} .*\n(?:      .*\n)+", text)]


@pytest.mark.parametrize("mode", ["gate", "bare_pytest"])
def test_two_mistakes_in_five_tests_are_two_places_in_every_form(lab, mode):
    lab.cards(8 * GIB, 8 * GIB)
    run = getattr(lab, mode)(SUITE)
    lines = [line_of(lab, "def test_registers"), line_of(lab, "def test_logs")]
    assert len([finding for finding in run.report.findings if finding.fails]) == 5

    registry, losses, huge = run.report.places
    assert [(it.site.line, it.bytes, len(it.tests)) for it in (registry, losses)] == [
        (lines[0], 5000 * MIB, 1),
        (lines[1], 400 * MIB, 4),
    ]
    gpus = [device.uuid for device in run.report.devices]
    assert [only(it.devices).device for it in (losses, registry)] == gpus
    assert [short(victim.test) for victim in registry.victims] == ["test_starves"]
    assert (huge.fails, huge.reason, huge.victims) == (False, "too-much", [])

    headline = "gputrace: 2 places to mend, and 1 test that is too big for its GPU"
    for form in ("text", "markdown"):
        text = written(lab, run.directory, form)
        assert headline in text.splitlines()[0]
        first, second, _ = entries(text)
        assert f"allocated at test_suite.py:{lines[0]} in test_registers" in first[1]
        assert f"allocated at test_suite.py:{lines[1]} in test_logs" in second[1]
        assert "left by 4 tests" in second[0]
    errors = re.findall(r"(?m)^::error .*?line=(\d+)", written(lab, run.directory, "github"))
    assert list(map(int, errors)) == lines


def test_what_needs_no_action_is_summed_and_is_not_called_a_leak(lab):
    run = lab.gate("""
        @pytest.fixture(scope="module")
        def server():
            worker = Worker()
            worker.ask("alloc(GIB)")
            yield worker
            worker.stop()
        @pytest.mark.parametrize("size", [10, 20])
        def test_warms_up(server, size): server.ask(f"alloc({size} * MIB)")
        def test_last(server): pass
    """).succeeded()
    assert run.report.places == []
    summary = run.out.partition("= gputrace =")[2]
    assert "gputrace: clean (3 tests" in summary
    assert "30.00 MiB was added by 2 tests as a warm-up" in summary
    assert "leak" not in summary.lower().replace(str(lab.path).lower(), "")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["gate", "bare_pytest"])
def test_a_kept_loss_is_one_place_with_its_whole_graph(lab, mode):
    lab.use_torch()
    run = getattr(lab, mode)("""
        import torch
        history = []
        def test_trains():
            layers = [torch.nn.Linear(512, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 512)]
            network = torch.nn.Sequential(*layers).cuda()
            batch = torch.empty(4096, 512, device="cuda")
            loss = network(batch).square().mean()
            history.append(loss)
    """)
    failing = [finding for finding in run.report.findings if finding.fails]
    place = only(run.report.places)
    assert len(failing) > 1
    assert place.bytes == sum(finding.bytes for finding in failing)
    if mode == "gate":
        assert "history[0]" in only(place.held_by)
        assert ".detach()" in place.fix
        assert place.stored_at.source == "history.append(loss)"


def test_a_later_line_that_stores_the_memory_leads_the_entry_in_a_pack_too(lab):
    run = lab.gate(f"""{TENSOR}
        results, other = [], []
        def remember(value): other.append(value)
        def test_elsewhere():
            value = Tensor(10 * MIB)
            remember(value)
        def test_stores():
            value = Tensor(20 * MIB)
            # results.append(a comment)
            results.append("not for a packed run")
            results.append(value)
    """)
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    line = line_of(lab, "results.append(value)")
    for source in (run.directory, "run.gtpack"):
        stores, elsewhere = entries(written(lab, source, "text"))
        assert stores[1].strip() == f"stored at test_suite.py:{line} in test_stores"
        assert stores[3].strip() == f"allocated at test_suite.py:{line - 3} in test_stores"
        assert elsewhere[1].strip().startswith("allocated at"), "the next test's line is not it"
        assert f"line={line}," in written(lab, source, "github").splitlines()[0]
        assert "stored at" in written(lab, source, "html")
    packed = (lab.path / "run.gtpack").read_bytes()
    unpacked = subprocess.check_output([outside.program("zstd"), "-dc"], input=packed)
    assert (b"results.append(value)" in unpacked, b"not for a packed" in unpacked) == (True, False)


def test_a_growth_has_the_line_that_stores_it(lab):
    program = lab.script(f"""{TENSOR}
        class Server:
            def __init__(self): self.sessions = []
            def serve(self):
                for _ in range(60):
                    session = Tensor(8 * MIB)
                    Tensor(MIB)
                    self.sessions.append(session)
                return self
        server = Server().serve()
    """)
    place = only(lab.run(sys.executable, program).succeeded().report.places)
    assert (place.kind, place.stored_at.source) == ("growth", "self.sessions.append(session)")


def test_a_leak_beyond_its_marker_says_what_the_marker_allows(lab):
    run = lab.gate("@pytest.mark.gputrace_allow_leak('8MiB')\ndef test_a(): alloc(20 * MIB)")
    assert "marker allows 8.00 MiB, and it left 20.00 MiB in all" in run.out


def test_a_thread_and_a_global_each_get_a_fix_for_that_holder(lab):
    run = lab.gate(f"""{TENSOR}
        import threading
        model, kept = None, []
        def test_thread():
            ready = threading.Event()
            def load():
                batch = Tensor(30 * MIB)
                ready.set()
                time.sleep(60)
            threading.Thread(target=load, name="loader", daemon=True).start()
            ready.wait()
        def test_global():
            global model
            model = Tensor(20 * MIB)
        def test_container(): kept.append(Tensor(10 * MIB))
        class Trainer: history = []
        def test_attribute(): Trainer.history.append(alloc(5 * MIB))
    """)
    thread, variable, container, attribute = (place.fix for place in run.report.places)
    assert "the thread `loader` is still running" in thread
    assert "`model` is a global" in variable
    assert "`kept.clear()`" in container
    assert "`Trainer.history.clear()`" in attribute


@pytest.mark.parametrize("scenario", ["vllm-leak", "vllm-in-process", "sglang-leak"])
def test_an_abandoned_real_engine_is_one_entry_with_its_parts(lab, scenario):
    packed = RECORDED / scenario / "run.gtpack"
    entry = only(it for it in entries(written(lab, packed, "text")) if it[0].startswith("LEAK"))
    assert re.search(r"made of [\d.]+ GiB KV cache \+ [\d.]+ .iB weights \+", "\n".join(entry))
    report = lab.gputrace("report", packed, "--format=json").succeeded()
    place = only(parse(report.out).places)
    assert sum(part.bytes for part in place.parts) == place.bytes
    assert len(place.findings) > 1
    assert len(place.victims) == 1


LAUNCHES = {
    "subprocess": "subprocess.Popen(COMMAND)",
    "a shell": "subprocess.Popen(shlex.join(COMMAND) + '; :', shell=True)",
    "posix_spawn": "subprocess.Popen(COMMAND, close_fds=False)",
    "multiprocessing": "SPAWN.Process(target=engine.serve, daemon=True).start()",
    "a fork": "FORK.Process(target=engine.serve, daemon=True).start()",
}


@pytest.mark.parametrize("launch", LAUNCHES.values(), ids=LAUNCHES)
def test_a_process_that_is_left_running_has_the_line_that_started_it(lab, launch):
    engine = """
        def serve():
            alloc(GIB), alloc(2 * GIB), open("ready", "w").close()
            while os.path.exists("ready"): time.sleep(0.01)
    """
    lab.script(engine, "engine.py")
    try:
        run = lab.gate(f"""
            import engine, multiprocessing, shlex, subprocess
            SPAWN, FORK = map(multiprocessing.get_context, ["spawn", "fork"])
            COMMAND = [sys.executable, "-c", "import engine; engine.serve()"]
            def test_starts():
                subprocess.run(["true"])
                {launch}  # here
                subprocess.run(["true"])
                while not os.path.exists("ready"): time.sleep(0.01)
        """)
    finally:
        (lab.path / "ready").unlink(missing_ok=True)
    place, line = only(run.report.places), line_of(lab, "# here")
    assert (place.bytes, place.site.line) == (3 * GIB, line)
    failure = run.out.partition("= gputrace =")[0]
    assert f"the process was started at test_suite.py:{line} in test_starts" in failure
    assert "engine.py:3 in serve" in failure


def test_the_line_that_started_a_fork_server_is_not_blamed_for_a_later_tests_process(lab):
    lab.script(
        "def serve(seconds, ready): alloc(GIB), ready.send(1), time.sleep(seconds)", "engine.py"
    )
    run = lab.gate("""
        import engine, multiprocessing
        def started(seconds):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("forkserver").Process(
                target=engine.serve, args=(seconds, theirs), daemon=True)
            process.start(), ours.recv()
            return process
        def test_sound(): started(0).join()
        def test_leaves_it(): started(60)
    """)
    entry = "\n".join(only(entries(written(lab, run.directory, "text"))))
    assert ("test_leaves_it" in entry, "test_sound" in entry) == (True, False)


def test_copied_fixtures_in_two_folders_are_two_places(lab):
    for folder in ("unit", "integration"):
        fixture = "@__import__('pytest').fixture\ndef model(): alloc(GIB)"
        lab.script(fixture, f"{folder}/conftest.py")
        lab.write(f"{folder}/test_{folder}.py", "def test_uses(model): pass")
    files = [place.site.file for place in lab.gate(None, "unit", "integration").report.places]
    assert sorted(file.split("/")[-2] for file in files) == ["integration", "unit"]


@pytest.mark.slow
def test_two_lists_that_grow_from_one_line_are_two_places(lab):
    lab.use_torch()
    program = lab.script("""
        import torch
        outputs, activations = [], []
        network = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(3))).cuda()
        network[0].register_forward_hook(lambda _, __, output: activations.append(output))
        with torch.no_grad():
            for _ in range(60):
                output = network(torch.empty(2048, 512, device="cuda"))
                outputs.append(output)
    """)
    places = lab.run(sys.executable, program).succeeded().report.places
    holders = sorted(only(place.held_by).partition("[")[0] for place in places)
    assert holders == ["kept by __main__.activations", "kept by __main__.outputs"]


def test_the_plugin_gives_python_its_own_launchers_back(lab):
    lab.script("def test_nothing(): pass", "test_suite.py")
    code = """
        import _posixsubprocess, pytest, subprocess
        launchers = lambda: (_posixsubprocess.fork_exec, subprocess.Popen._posix_spawn)
        before = launchers()
        class Probe:
            def pytest_runtest_call(self): say(during=launchers() == before)
        pytest.main(["-qs", "test_suite.py"], plugins=[Probe()])
        say(after=launchers() == before)
    """
    assert lab.python(code).said == {"during": False, "after": True}


def test_one_leak_in_two_shards_is_one_place(lab):
    suite = (
        "kept = []\n@pytest.mark.parametrize('n', [1, 2])\ndef test_a(n): kept.append(alloc(GIB))"
    )
    shards = [lab.bare_pytest(suite, "-k", case).directory for case in "12"]
    text = lab.gputrace("report", *shards).succeeded().out
    assert "1 place to mend (2 runs" in text
    assert "2.00 GiB on GPU 0, left by 2 tests" in only(entries(text))[0]


def test_a_native_function_has_the_name_that_its_source_gives_it(lab):
    source = lab.write(
        "names.c",
        """
        int cuInit(int), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
        int cuMemAlloc_v2(void **, unsigned long);
        void *kept, *context;
        __attribute__((noinline)) int b(void) { return cuMemAlloc_v2(&kept, 4 << 20) + 1; }
        __attribute__((noinline)) int pairs(void) { return b() + 1; }
        int main(void) {
            cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
            return pairs() - 2;
        }
        """,
    )
    program = lab.compile(source, "-fno-semantic-interposition", "-l:libcuda.so.1")
    stack = only(lab.preloaded(program).succeeded().process().sites).stack
    assert [frame.function for frame in stack if frame.is_users][:3] == ["b", "pairs", "main"]
