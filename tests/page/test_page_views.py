"""The tests, the flame graphs, the stacks and the process tree."""

import re

import pytest
from playwright.sync_api import expect

from harness import GIB
from harness.browser import cells
from harness.lab import only


def test_tests_are_sorted_searched_and_paged(two_cards, show):
    page = show(two_cards)
    tests, names = page.locator("#tests"), page.locator("#tests .opener")
    expect(names.first).to_have_text("test_suite.py::test_keeps")
    expect(tests.get_by_role("status")).to_have_text("1 to 25 of 60 tests")
    tests.get_by_role("button", name="Own peak").click()
    expect(names).to_contain_text(["test_spikes", "test_keeps", "[58]", "[57]"])
    tests.get_by_role("button", name="Own peak").click()
    tests.get_by_role("button", name="Next").click()
    expect(names.first).to_have_text("test_suite.py::test_borrows[26]")
    page.keyboard.press("/")
    page.keyboard.type("BORROWS [5")
    expect(names).to_have_count(10)
    page.evaluate("location.hash = '#test-60'")
    expect(page.locator("#test-60")).to_be_focused()
    expect(tests.get_by_role("status")).to_have_text("51 to 60 of 60 tests")
    tests.get_by_label("With findings").check()
    expect(names).to_have_text(["test_suite.py::test_keeps"])


def test_a_test_has_its_figures_on_each_gpu(two_cards, show):
    page = show(two_cards, fragment="#test-59")
    rows = cells(page.locator(".figures"))
    assert rows[0] == [
        "GPU",
        "Moment",
        "Allocated by the run",
        "GPU used",
        "GPU free",
        "GPU capacity",
    ]
    assert [row[2] for row in rows[1:]] == ["0 B", *["4.00 GiB"] * 2, *["8.00 GiB"] * 3]
    after = two_cards.test("test_keeps").devices[0].card_after
    sizes = [after.used_bytes, after.free_bytes, after.total_bytes]
    assert rows[3][3:] == [f"{size / GIB:.2f} GiB" for size in sizes]
    row = page.locator("tr:has(#test-59)")
    expect(row).to_contain_text("GPU 00 B4.00 GiB4.00 GiB")
    page.get_by_label("Search tests").fill("keeps")
    page.get_by_label("GPU", exact=True).select_option("GPU 1")
    page.get_by_label("Before, highest, after").select_option("GPU capacity")
    expect(row).to_contain_text("GPU 1" + "16.00 GiB" * 3)


@pytest.mark.slow
def test_pytorchs_tensors_stand_for_its_cache(lab, show):
    lab.use_torch()
    run = lab.bare_pytest("""
        import torch
        kept = []
        def grow(): torch.empty(3 * GIB, dtype=torch.uint8, device="cuda")
        def keep(): kept.append(torch.empty(GIB, dtype=torch.uint8, device="cuda"))
        def test_keeps(): grow(), keep()
        def test_rests(): time.sleep(0.1)
    """)
    page = show(run, fragment="#test-2")
    rows = cells(page.locator(".figures"))
    assert rows[0][3:] == ["PyTorch allocated", "PyTorch reserved", "PyTorch's idle cache"]
    assert rows[3][3:] == ["1.00 GiB", "3.00 GiB", "2.00 GiB"]
    page.locator("#tests").get_by_text("On the timeline").click()
    parts = ["in keep .*1.00 GiB", "idle cache.*2.00 GiB"]
    expect(page.locator(".instant .part")).to_have_text([re.compile(part) for part in parts])
    page.get_by_role("button", name="At the peak").click()
    expect(page.locator(".flame .own")).to_have_text(
        [re.compile("^test_keeps .*3.00 GiB"), re.compile("^grow .*3.00 GiB")]
    )


def test_a_flame_graph_is_to_scale_and_zooms_searches_and_unfolds(two_cards, show):
    page = show(two_cards)
    flame = page.locator("#flame")

    def box(text):
        return flame.locator(".flame button", has_text=text).first

    def share(text):
        return box(text).bounding_box()["width"] / box("all").bounding_box()["width"]

    expect(box("all")).to_have_text("all4.00 GiB")
    assert (share("weights ("), share("cache (")) == pytest.approx((0.75, 0.25), abs=0.005)
    flame.get_by_label("Search frames").fill("cache")
    expect(flame.get_by_role("status")).to_have_text("1.00 GiB under matches")
    box("weights (").focus()
    expect(flame.locator(".chosen")).to_contain_text("def weights(): return layers.outer(3 * GIB)")
    for key in ["ArrowUp", "ArrowRight", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(box("cache (")).to_be_focused()
    assert share("cache (") == pytest.approx(1)
    expect(box("weights (")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(box("weights (")).to_be_visible()
    expect(box("inner (")).to_have_count(0)
    flame.get_by_label("Fold library frames").uncheck()
    expect(box("inner (layers/__init__.py:3)")).to_be_visible()
    flame.get_by_role("button", name="At the peak").click()
    expect(flame.locator(".owner small")).to_have_text(["22.00 GiB", "14.00 GiB", "8.00 GiB"])


def test_a_stack_has_the_users_lines_and_folds_the_rest(two_cards, show):
    finding = show(two_cards).locator("#place-1")
    finding.get_by_text("Stack", exact=True).click()
    expect(finding.locator(".own pre").last).to_have_text("weights()")
    expect(finding.get_by_text("in inner")).to_have_count(0)
    finding.get_by_text(re.compile(r"\d+ library frames: .*layers")).click()
    expect(finding.get_by_text("layers/__init__.py:3 in inner")).to_be_visible()


def test_the_tree_has_lifetimes_and_sums_up_processes_that_did_nothing(two_cards, show):
    tree = show(two_cards).locator("#processes")
    worker = only(p for p in two_cards.report.processes if p.peak_bytes == 8 * GIB)
    expect(tree.locator(".opener")).to_contain_text([str(worker.parent_pid), str(worker.pid)])
    expect(tree.locator(".child")).to_contain_text("started by the fixture worker")
    parent, child = (bar.bounding_box() for bar in tree.locator(".life i").all())
    assert parent["x"] < child["x"] < child["x"] + child["width"] <= parent["x"] + parent["width"]
    tree.get_by_label("Show 1 process that used no GPU and ran no test").check()
    expect(tree.locator(".child").last).to_contain_text("started by test_suite.py::test_spikes")
    tree.get_by_role("button", name=f"pid {worker.pid}").click()
    assert cells(tree.locator(".inside table").first)[1][:3] == ["GPU 1", "8.00 GiB", "8.00 GiB"]
