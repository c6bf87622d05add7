"""One page for several runs."""

import re

from playwright.sync_api import expect

from harness.browser import cells


def test_runs_that_are_merged_keep_their_own_clocks_and_processes(leaked_engine, two_cards, show):
    page = show(leaked_engine, two_cards)
    expect(page.locator("#tests .pager")).to_contain_text("of 78 tests")
    expect(page.locator("figure")).to_have_count(1)
    page.locator("article", has_text="3.00 GiB").get_by_text("On the timeline").click()
    expect(page.locator("figure")).to_have_count(2)
    expect(page.locator(".instant")).to_contain_text("during test_suite.py::test_keeps")
    page.get_by_label("Run", exact=True).select_option(index=0)
    expect(page.locator(".instant")).to_contain_text("EngineCore")


def test_a_line_that_leaks_in_two_runs_is_one_place_with_a_test_from_each(lab, show):
    suite = """
        @pytest.mark.parametrize("size", [1, 2])
        def test_keeps(size): alloc(size * GIB)
    """
    page = show(*(lab.bare_pytest(suite, "-k", shard) for shard in "12"))
    expect(page.locator("h1")).to_contain_text("1 place to mend")
    expect(page.locator("article h3")).to_contain_text("3.00 GiB")
    page.locator("article summary", has_text="2 tests").click()
    rows = [(*name.split()[:3], size) for name, size in cells(page.locator("article table"))[1:]]
    assert rows == [
        ("test_suite.py::test_keeps[1]", "run", "1", "1.00 GiB"),
        ("test_suite.py::test_keeps[2]", "run", "2", "2.00 GiB"),
    ]
    page.locator("article").get_by_text("On the timeline").click()
    expect(page.locator(".instant .total")).to_have_text("Allocated2.00 GiB")
    expect(page.get_by_label("Run", exact=True)).to_have_value(re.compile("^run 2 "))


def test_a_gpu_that_one_run_lacks_has_no_figures_for_its_tests(recorded, training, show):
    page = show(recorded("vllm-leak"), training)
    expect(page.locator("h1")).to_contain_text("3 places to mend")
    page.get_by_label("GPU", exact=True).select_option("GPU 1")
    expect(page.locator("#tests .opener").first).to_have_text("test_suite.py::test_registers")
    page.get_by_label("Search tests").fill("keeps_engine")
    head, row, _ = cells(page.locator("#tests .listing"))
    assert [row[head.index(name)] for name in ("Own peak", "Left")] == ["\N{EN DASH}"] * 2
