"""What real PyTorch programs run out of memory for, and what their peaks are made of."""

import sys
import textwrap
from collections import Counter

import pytest

from harness import GIB, MIB
from harness.lab import only

pytestmark = pytest.mark.slow


class Programs:
    """Several programs, each in a fork of one process, since importing PyTorch takes seconds."""

    def __init__(self, lab, *flags, start=None, **programs):
        self.lines = {}
        for name, code in programs.items():
            text = "from head import *\n" + textwrap.dedent(code).lstrip("\n")
            self.lines[name] = lab.write(f"{name}.py", text).read_text().splitlines()
        head = """
            import torch
            from cu import *
            def empty(size): return torch.empty(size, dtype=torch.uint8, device="cuda")
        """
        lab.write("head.py", head)
        launcher = f"""
            import head
            for name in {list(programs)}:
                if (child := os.fork()) == 0:
                    say(**{{name: os.getpid()}}); path = os.path.abspath(f"{{name}}.py")
                    exec(compile(open(path).read(), path, "exec")); sys.exit()
                os.waitpid(child, 0)
        """
        self.run = (start or lab.preloaded)(
            sys.executable, *flags, lab.script(launcher)
        ).succeeded()

    def failures(self, name):
        found = [it for it in self.run.findings("oom") if it.pid == self.run.said[name]]
        return sorted(found, key=lambda it: it.oom.seconds)

    def line(self, name, stack):
        """The text of the program's innermost line in a stack."""
        number = next(it.line for it in stack if (it.file or "").endswith(f"/{name}.py"))
        return self.lines[name][number - 1].strip()


def test_fragmentation_names_the_pins_the_private_pool_and_no_setting_in_force(lab):
    lab.use_torch()
    lab.cards(16 * GIB)
    programs = Programs(
        lab,
        pinned="""
            scores = empty(12 * GIB)
            del scores
            state = [empty(8 * MIB) for _ in range(20)]
            scores = empty(12 * GIB)
        """,
        pooled="""
            gone = torch.cuda.MemPool(); del gone
            pool = torch.cuda.MemPool()
            with torch.cuda.use_mem_pool(pool):
                weights = [empty(GIB) for _ in range(8)]
                for number in range(8): weights[number] = empty(GIB + 64 * MIB)
        """,
        full="""
            slack = [empty(300 * MIB)]
            slack[0] = None; pin = empty(2 * MIB)
            weights = empty(15 * GIB)
            empty(400 * MIB)
        """,
    )
    found = only(programs.failures("pinned"))
    pin = only(found.fragmentation.pins)
    assert (found.reason, found.fails, found.fragmentation.stranded) == (
        "fragmentation",
        True,
        None,
    )
    assert (pin.bytes, pin.tensor_count, pin.segment_bytes) == (160 * MIB, 20, 12 * GIB)
    assert pin.unused_bytes == found.fragmentation.unused_bytes == 12 * GIB - 160 * MIB
    assert programs.line("pinned", pin.stack).startswith("state =")
    assert programs.line("pinned", pin.segment.stack).startswith("scores =")
    assert "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True" in found.fix

    found = only(programs.failures("pooled"))
    stranded = found.fragmentation.stranded
    assert (found.reason, stranded.bytes, stranded.segment_count) == ("fragmentation", 7 * GIB, 7)
    assert programs.line("pooled", stranded.stack).startswith("weights =")
    assert programs.line("pooled", stranded.pool.stack).startswith("pool =")
    assert "expandable_segments" not in found.fix

    # Every cache has some slack, which is not why a full card is full.
    assert only(programs.failures("full")).reason == "too-much"


def test_two_settings_that_fragment_together_are_named_before_anything_fails(lab):
    lab.use_torch()
    lab.cards(16 * GIB)
    settings = "expandable_segments:True, max_split_size_mb:100"
    del lab.env["PYTORCH_CUDA_ALLOC_CONF"]
    lab.env["PYTORCH_ALLOC_CONF"] = settings
    programs = Programs(
        lab,
        fenced="""
            kept = []
            for _ in range(40):
                pair = empty(80 * MIB), empty(60 * MIB)
                kept.append(empty(4 * MIB))
                del pair
        """,
        sound="for size in range(1, 12): empty(size * GIB)",
    )
    found = only(it for it in programs.run.findings("cached") if it.reason == "fragmented")
    assert (found.pid, found.urgent, found.fails) == (programs.run.said.fenced, True, False)
    assert programs.line("fenced", found.fragmentation.pins[0].stack).startswith("kept.append")
    assert found.fragmentation.settings == {"PYTORCH_ALLOC_CONF": settings}
    assert 5 * GIB < found.bytes < 6 * GIB
    assert found.fix.startswith("remove max_split_size_mb from PYTORCH_ALLOC_CONF")
    assert "expandable_segments:True" not in found.fix


TRAINING = """
            class Model(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.wide = torch.nn.Linear(4096, 16384, bias=False, device="cuda")
                    self.narrow = torch.nn.Linear(16384, 1024, bias=False, device="meta")
                    self.narrow.to_empty(device="cuda")
                def forward(self, batch):
                    hidden = self.wide(batch).relu()
                    return self.narrow(hidden).sum()
            model = Model()
            optimizer = torch.optim.Adam(model.parameters())
            def step(rows):
                model(torch.empty(rows, 4096, device="cuda")).backward()
                optimizer.step()
            step(16)
"""
WEIGHTS = 320 * MIB


def test_the_peak_is_split_into_its_parts_and_gradients_have_their_forward_lines(lab):
    lab.use_torch()
    lab.cards(16 * GIB)
    programs = Programs(
        lab,
        fits=f"""{TRAINING}
            hidden = model.wide(torch.empty(32768, 4096, device="cuda"))
            say(peak=torch.cuda.max_memory_allocated())
        """,
        too_wide=f"{TRAINING}            step(96 * 1024)",
    )
    process = programs.run.process(programs.run.said.fits)
    parts = only(process.devices).pytorch_peak_composition
    assert sum(parts.values()) == programs.run.said.peak
    assert (parts.parameter_bytes, parts.gradient_bytes) == (WEIGHTS, WEIGHTS)
    assert (parts.optimizer_state_bytes, parts.activation_bytes) == (2 * WEIGHTS, 2 * GIB)

    found = only(programs.failures("too_wide"))
    parts = found.oom.composition
    assert (found.reason, found.bytes) == ("too-much", 6 * GIB)
    assert (parts.parameter_bytes, parts.optimizer_state_bytes) == (WEIGHTS, 2 * WEIGHTS)
    assert parts.activation_bytes // GIB == 6
    assert "checkpoint" in found.fix
    assert found.forward_site.source == "hidden = self.wide(batch).relu()"
    gradients = Counter()
    for holder in found.holders:
        if holder.purpose == "gradients":
            gradients[holder.forward_site.source] += holder.bytes // (64 * MIB)
    assert gradients == {
        "hidden = self.wide(batch).relu()": 4,
        "return self.narrow(hidden).sum()": 1 + 96,
    }


RETRY = """
            def train(size):
                inputs = empty(size)
                outputs = empty(size)
            weights = empty(GIB)
            try: train(9 * GIB)
            except torch.OutOfMemoryError: train(4 * GIB)
"""


def test_a_retry_inside_except_is_starved_by_the_traceback_with_no_package(lab):
    lab.use_torch()
    lab.cards(16 * GIB)
    first, second = Programs(lab, "-S", retry=RETRY).failures("retry")
    culprit = only(holder for holder in second.holders if holder.is_culprit)
    assert (first.reason, first.fails) == ("too-much", False)
    assert (second.reason, second.fails, culprit.bytes) == ("traceback", True, 9 * GIB)


def test_growth_garbage_and_a_stored_exception_come_before_too_much(lab):
    lab.use_torch()
    lab.cards(16 * GIB)
    programs = Programs(
        lab,
        start=lab.run,
        grows="""
            weights, history = empty(4 * GIB), []
            for step in range(1000):
                batch = empty(32 * MIB)
                history.append(empty(64 * MIB))
        """,
        cycles="""
            import gc; gc.collect()
            def step():
                node = {"output": empty(4 * GIB)}
                node["self"] = node
            for _ in range(4): step()
        """,
        stores="""
            errors = []
            def train(size):
                inputs = empty(size)
                outputs = empty(size)
            for size in (9 * GIB, 4 * GIB):
                try: train(size)
                except torch.OutOfMemoryError as error: errors.append(error)
        """,
    )
    found, grown = only(programs.failures("grows")), only(programs.run.findings("growth"))
    assert (found.reason, found.fails, found.urgent) == ("growth", True, True)
    assert (found.oom.culprit_bytes, only(grown.victims).pid) == (grown.bytes, found.pid)

    found = only(programs.failures("cycles"))
    assert (found.reason, found.oom.culprit_bytes) == ("garbage", 12 * GIB)

    first, second = programs.failures("stores")
    assert (first.reason, second.reason, second.fails) == ("too-much", "traceback", False)
    assert second.oom.culprit_bytes == 9 * GIB
    assert "errors[0].__traceback__" in only(second.held_by)
