"""The job's own processes as the cause: siblings, ranks on the wrong card, and orphans."""

import sys

import pytest

from harness import GIB, MIB
from harness.lab import only

RANKS = """
        def rank(number, numbered=True):
            if numbered: os.environ["LOCAL_RANK"] = str(number)
            return Worker()
"""


def failure(run):
    found = only(run.findings("oom"))
    card = found.oom
    rest = card.free_bytes + card.overhead_bytes + card.unexplained_bytes
    assert sum(holder.bytes for holder in found.holders) + rest == card.total_bytes
    assert "outside this run" not in run.lab.gputrace("report", run.directory).out
    return found


def empty_cards(run, found):
    index = {device.uuid: device.index for device in run.report.devices}
    return [index[uuid] for uuid in found.oom.empty_devices]


@pytest.mark.parametrize("numbered", [True, False])
def test_ranks_that_load_a_checkpoint_on_the_first_card(lab, numbered):
    lab.cards(*[40 * GIB] * 4)
    code = f"""{RANKS}
        for number in (1, 2, 3):
            load = f"start({{number}}), alloc(GIB), start(0), alloc(10 * GIB)"
            rank(number, {numbered}).ask(load)
        rank(0, {numbered}).ask("start(0), attempt('cuMemAlloc_v2', byref(c_uint64()), 10 * GIB)")
    """
    run = lab.python(code)
    found = failure(run)
    culprits = [holder for holder in found.holders if holder.is_culprit]
    assert (found.reason, empty_cards(run, found)) == ("wrong-card", [1, 2, 3])
    assert [holder.bytes for holder in culprits] == [10 * GIB] * 3
    assert [holder.rank for holder in culprits] == ([1, 2, 3] if numbered else [None] * 3)
    assert "GPU 1, GPU 2 and GPU 3 stood nearly empty" in " ".join(found.details)


def test_stray_contexts_have_a_pid_and_a_line(lab):
    lab.cards(*[16 * GIB] * 4)
    worker = lab.script(
        """
        call("cuInit", 0); driver.cuDevicePrimaryCtxRetain(byref(c_uint64()), 0)
        start(int(sys.argv[1])); alloc(12 * GIB); print(flush=True); input()
        """,
        "worker.py",
    )
    code = f"""
        command = [sys.executable, "{worker}"]
        ranks = [subprocess.Popen([*command, n], stdin=-1, stdout=-1) for n in "123"]
        say(pids=[rank.pid for rank in ranks if rank.stdout.readline()])
        try: alloc(12 * GIB); alloc(3 * GIB)
        finally: [rank.communicate(b"\\n") for rank in ranks]
    """
    run = lab.preloaded(sys.executable, lab.script(code))
    found = failure(run)
    strays = [context for context in found.oom.contexts if context.is_stray]
    assert (found.reason, found.fails, found.oom.would_have_fitted) == ("wrong-card", True, True)
    assert sorted(context.pid for context in strays) == sorted(run.said.pids)
    assert {context.bytes for context in found.oom.contexts} == {512 * MIB}
    assert {(it.site.file, it.site.line) for it in strays} == {(str(worker), 2)}
    assert (found.oom.culprit_bytes, empty_cards(run, found)) == (1536 * MIB, [])


def test_the_victim_can_be_the_rank_that_is_on_the_wrong_card(lab):
    lab.cards(40 * GIB, 40 * GIB)
    code = f"""{RANKS}
        rank(0).ask("alloc(30 * GIB)")
        rank(1).ask("start(0), attempt('cuMemAlloc_v2', byref(c_uint64()), 30 * GIB)")
    """
    run = lab.python(code)
    found = failure(run)
    assert (found.reason, empty_cards(run, found)) == ("wrong-card", [1])
    assert "is rank 1, and belongs on GPU 1" in found.oom.cause


@pytest.mark.parametrize("cards", [1, 2])
def test_workers_that_share_a_card_are_siblings(lab, cards):
    lab.cards(*[80 * GIB] * cards)
    code = """
        say(sibling=Worker().ask("alloc(60 * GIB) and os.getpid()"))
        alloc(30 * GIB)
    """
    run = lab.preloaded(sys.executable, lab.script(code))
    found = failure(run)
    culprit = only(holder for holder in found.holders if holder.is_culprit)
    assert (found.reason, culprit.pid) == ("sibling", run.said.sibling)
    assert ("CUDA_VISIBLE_DEVICES" in found.fix) == (cards == 2)


@pytest.mark.parametrize("collector", [True, False])
def test_an_orphan_of_the_jobs_earlier_stage(lab, collector):
    script = lab.script("import strays; say(orphan=strays.orphan(60)); alloc(30 * GIB)")
    if collector:
        run = lab.run(sys.executable, script, flags=["--wait=0.1"])
    else:
        run = lab.preloaded(sys.executable, script)
    found = failure(run)
    culprit = only(holder for holder in found.holders if holder.is_culprit)
    assert (found.reason, found.fails, culprit.pid) == ("orphan", True, run.said.orphan)
    assert "gputrace reap" in found.fix
