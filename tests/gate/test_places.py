"""A place is judged by its net growth, whichever test runs its lines."""

import pytest

from harness import KIB, MIB, TENSOR
from harness.lab import only, short

HEAD = f"""{TENSOR}
        import functools, threading
        first, second, slot = [], [], {{}}
        def mib(count): return Tensor(count * MIB)
        @functools.lru_cache(maxsize=1)
        def latest(key): return mib(4)
        def evicting(key):
            slot.clear()
            slot[key] = mib(6)
"""
MODES = pytest.mark.parametrize("mode", ["gate", "bare_pytest"])


def blamed(run):
    return sorted({short(finding.test) for finding in run.report.findings if finding.fails})


@MODES
def test_of_the_tests_that_share_a_cache_of_one_only_the_first_has_left_anything(lab, mode):
    run = getattr(lab, mode)(f"""{HEAD}
        @pytest.mark.parametrize("key", range(2))
        def test_one_line(key): latest(key)
        def test_another_line(): latest("a"), latest("b")
        def test_evicts_first(): evicting(1)
        def test_evicts_again(): evicting(2)
    """)
    assert run.reasons() == [
        ("outlived-scope", "test_evicts_first", 6 * MIB),
        ("outlived-scope", "test_one_line[0]", 4 * MIB),
        ("replaced", "test_another_line", 4 * MIB),
        ("replaced", "test_evicts_again", 6 * MIB),
        ("replaced", "test_one_line[1]", 4 * MIB),
    ]
    functions = ["__init__", "mib", "latest"]
    places = {tuple(leak.place[-3:]) for leak in run.findings("leak") if leak.bytes == 4 * MIB}
    assert places == {tuple(f"test_suite.py:{function}" for function in functions)}


UNRELATED = """
        def test_leaks(): first.append(mib(4))
        def test_frees_that_and_leaks(): first.clear(), second.append(mib(4))
"""


@pytest.mark.parametrize(
    ("mode", "before"),
    [("gate", ""), ("bare_pytest", "def test_sound(): mib(1)")],
    ids=["by-its-holder", "by-a-sound-caller"],
)
def test_a_leak_through_a_helper_is_not_offset_by_another_callers_free(lab, mode, before):
    run = getattr(lab, mode)(f"{HEAD}        {before}{UNRELATED}")
    assert blamed(run) == ["test_frees_that_and_leaks", "test_leaks"]


def test_only_a_block_that_a_test_answered_for_at_the_same_place_can_be_replaced(lab):
    run = lab.gate(f"""{HEAD}
        first.append(mib(4))
        @pytest.fixture(scope="module")
        def store():
            yield (tensors := [])
            tensors.clear()
        def test_swaps_an_imports_block(): first[0] = mib(4)
        def test_cache_elsewhere(): first.clear(), latest(1)
        def test_warms_up(store): store.append(evicting(1) or slot.pop(1))
        def test_frees_the_warm_up(store): store.clear(), evicting(2)
    """)
    assert blamed(run) == [
        "test_cache_elsewhere",
        "test_frees_the_warm_up",
        "test_swaps_an_imports_block",
    ]


def test_a_replacement_that_grows_fails_even_by_small_steps(lab):
    run = lab.gate(f"""{HEAD}
        def grow(size): slot["buffer"] = Tensor(size)
        def rebuild(sizes): slot["layers"] = [Tensor(size) for size in sizes]
        @pytest.mark.parametrize("size", [8, 4, 16])
        def test_buffer(size): grow(size * MIB)
        @pytest.mark.parametrize("extra", range(2))
        def test_layers(extra): rebuild([2 * MIB] + [KIB] * extra)
    """)
    assert blamed(run) == ["test_buffer[16]", "test_buffer[8]", "test_layers[0]", "test_layers[1]"]
    assert ("growing", "test_layers[1]", KIB) in run.reasons()


def test_a_block_from_another_thread_replaces_nothing(lab):
    run = lab.gate(f"""{HEAD}
        @pytest.mark.parametrize("key", range(2))
        def test_threads(key):
            (thread := threading.Thread(target=latest, args=[key])).start(), thread.join()
    """)
    assert blamed(run) == ["test_threads[0]", "test_threads[1]"]


@MODES
def test_small_leaks_fail_once_their_places_total_reaches_min_leak(lab, mode):
    run = getattr(lab, mode)(f"""{HEAD}
        def record(): second.append(Tensor(400 * KIB))
        def test_large(): first.append(Tensor(8 * MIB))
        @pytest.mark.parametrize("round", range(5))
        def test_tiny_through_the_same_helper(round): first.append(Tensor(KIB))
        def test_records(): record()
        def test_empties(): second.clear()
        def test_first(): record()
        def test_second(): record()
        def test_third(): record()
    """)
    assert blamed(run) == ["test_large", "test_third"]
    assert only(it for it in run.reasons() if it[0] == "growing")[2] == 400 * KIB


def test_what_tests_add_to_a_fixture_grows_only_by_its_own_total(lab):
    run = lab.gate(f"""{HEAD}
        @pytest.fixture(scope="module")
        def store():
            yield (tensors := [])
            tensors.clear()
        @pytest.mark.parametrize("round", range(2))
        def test_leaks(round): first.append(Tensor(2 * MIB))
        @pytest.mark.parametrize("round", range(4))
        def test_adds_little(store, round): store.append(Tensor(KIB))
        def test_last(store): pass
    """)
    assert blamed(run) == ["test_leaks[0]", "test_leaks[1]"]
