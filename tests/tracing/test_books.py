"""The ledger against the simulator's own books, which it never sees."""

import os
import sys

import pytest

from harness import GIB, MIB, PROGRAMS
from harness.lab import only


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "6"))))
def test_after_random_calls_the_ledger_equals_the_books_to_the_byte(lab, seed):
    # Small enough that calls run out of memory.
    lab.cards(6 * GIB, 3 * GIB)
    env = {"GPUTRACE_SIM_CONTEXT_BYTES": MIB}
    run = lab.preloaded(sys.executable, PROGRAMS / "random_calls.py", seed, env=env).succeeded()
    for moment in run.said.rounds:
        uuids = [card.uuid for card in moment.books.cards]
        booked = {
            (process.pid, uuids[card.index]): (
                card.allocated_bytes,
                card.managed_bytes,
                card.cached_bytes,
                card.context_bytes // MIB,
            )
            for process in moment.books.processes
            for card in process.cards
            if process.alive
        }
        living = [process for process in moment.processes if process.devices and not process.ended]
        traced = {
            (process.pid, on.device): (
                on.held_bytes,
                on.managed_bytes,
                on.cached_bytes,
                on.contexts,
            )
            for process in living
            for on in process.devices
        }
        assert without_zeros(traced) == without_zeros(booked)
        assert len(booked) >= 4
        hosts = {process.pid: process.host_bytes for process in moment.books.processes}
        assert all(process.pinned_host_bytes == hosts[process.pid] for process in living)
        # With what the dead have left in the hands of the living.
        for device in moment.devices:
            cards = [card for process in moment.books.processes for card in process.cards]
            on_card = [card.allocated_bytes for card in cards if uuids[card.index] == device.uuid]
            assert device.held_bytes == sum(on_card)
    assert any(process.failed_calls for process in run.said.rounds[-1].processes)


def without_zeros(figures):
    return {key: values for key, values in figures.items() if any(values)}


def test_external_memory_is_not_the_importers(lab):
    run = lab.python("""
        start()
        def open_external(size):
            description = words(1, 0, os.memfd_create("other"), 0, 0, 0, size)
            return make("cuImportExternalMemory", description)
        open_external(8 * MIB), call("cuDestroyExternalMemory", open_external(32 * MIB))
    """)
    assert (run.process().held_bytes, run.process().imported_bytes) == (0, 8 * MIB)


def test_cards_are_shared_and_a_dead_process_gives_its_memory_back(lab):
    lab.remove_driver()
    lab.script("""
        import pynvml, resource
        pynvml.nvmlInit()
        cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(4)]
        def used(): return [pynvml.nvmlDeviceGetMemoryInfo(card).used for card in cards]
        other = Worker(visible=3)
        other.ask("alloc(70 * GIB)")
        start(3)
        say(refused=attempt("cuMemAlloc_v2", byref(c_uint64()), 10 * GIB), shared=used())
        other.kill()
        alloc(79 * GIB)
        say(alone=used(), resident=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * KIB)
    """)
    run = lab.run(sys.executable, "main.py", flags=["--simulate", "4x80GiB"]).succeeded()
    assert (run.said.refused, run.said.shared) == (2, [0, 0, 0, 71 * GIB])
    assert run.said.alone == [0, 0, 0, 79 * GIB + 512 * MIB]
    assert run.said.resident < GIB
    assert only(device.index for device in run.report.devices if device.peak_bytes) == 3
    assert "simulated GPU" in run.err
