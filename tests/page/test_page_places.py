"""The page opens with one entry for each place to mend."""

import re

from playwright.sync_api import expect

from harness.browser import cells, in_chromium_only


def test_two_leaks_in_six_tests_are_two_places_each_with_its_own_line(training, show):
    page = show(training)
    expect(page.locator("h1")).to_contain_text(
        "2 places to mend, and 1 test that is too big for its GPU"
    )
    expect(page.locator("article h3")).to_contain_text(
        ["8.79 GiB on GPU 1", "1.46 GiB on GPU 0", "test_too_big could not get 29.30 GiB"]
    )
    expect(page.locator("article > p > b.line")).to_have_text(
        [
            "test_suite.py:11 in test_registers",
            "test_suite.py:10 in test_logs",
            "test_suite.py:13 in test_too_big",
        ]
    )
    expect(page.locator("#place-2 > pre")).to_contain_text("LOSSES.append(tensor(300, 0))")
    expect(page.locator("article.bad .fix")).to_have_count(2)
    expect(page.locator("h2:has(+ #place-3)")).to_have_text("These do not fail the run")


def test_a_place_leads_to_its_tests_and_each_leads_back(training, show):
    page = show(training)
    page.locator("#place-2 summary", has_text="5 tests").click()
    assert cells(page.locator("#place-2 table"))[1:] == [
        [f"test_suite.py::test_logs[{epoch}]", "300.00 MiB"] for epoch in range(5)
    ]
    page.locator("#place-2").get_by_role("link", name="test_logs[3]").click()
    page.locator("#tests .inside").get_by_role("link", name="1.46 GiB on GPU 0").click()
    expect(page.locator("#place-2")).to_be_focused()


def test_what_needs_no_action_is_summed_and_can_still_be_looked_up(training, show):
    page, cached = show(training), training.findings("cached")
    assert len(cached) > 40
    expect(page.locator(".sums > li", has_text="cache")).to_have_count(1)
    expect(page.locator("#verdict .tag:visible", has_text="cached")).to_have_count(0)
    page.get_by_text(f"{len(training.report.findings)} single findings").click()
    page.get_by_label("Reason").select_option("cache")
    expect(page.locator("#verdict .pager")).to_contain_text(f"of {len(cached)} findings")


def test_a_finding_keeps_its_link_and_names_its_place(training, show):
    page = show(training, fragment="#finding-4")
    expect(page.locator("#finding-4")).to_be_focused()
    expect(page.locator("#finding-4")).to_contain_text("300.00 MiB on GPU 0")
    page.locator("p", has_text="Part of:").get_by_role("link").click()
    expect(page.locator("#place-2")).to_be_focused()


def test_holders_and_lines_name_the_caller_of_a_shared_helper(training, show):
    page = show(training)
    holders = cells(page.locator("#place-3 .shares"))[1:3]
    assert [(who.split("), for ")[1].splitlines(), size) for who, size, _ in holders] == [
        (["the fixture weights", "test_suite.py:6 in weights"], "2.00 GiB"),
        (["5 tests", "test_suite.py:10 in test_logs"], "1.46 GiB"),
    ]
    page.locator("#processes .opener").last.click()
    expect(page.locator("#processes .inside summary .line").first).to_contain_text("in test_")
    lines = page.locator(".shares .line, summary .line").all_text_contents()
    assert [line for line in lines if " in tensor" in line] == []


def test_code_in_a_sentence_is_set_as_code(training, leaked_engine, show):
    page = show(training, leaked_engine, fragment="#finding-1")
    expect(page.locator("#place-1 .fix code").first).to_have_text("finally")
    page.evaluate(
        "document.querySelectorAll('.opener[aria-expanded=false]').forEach((it) => it.click())"
    )
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")
    expect(page.locator("#verdict .inside .fix code").first).to_be_visible()
    assert re.findall(r".*`.*", page.inner_text("main")) == []


def test_places_past_the_twentieth_are_folded_and_open_by_their_links(lab, show):
    test = "def test_{0}(): driver.cuMemAlloc_v2(byref(c_uint64(start())), c_uint64({0} * MIB))"
    tests = "\n".join(map(test.format, range(25, 2, -1)))
    page = show(lab.bare_pytest(tests), fragment="#place-22")
    expect(page.locator("h1")).to_contain_text("23 places to mend")
    expect(page.locator("article:visible")).to_have_count(21)
    expect(page.locator("#place-22")).to_be_in_viewport()
    expect(page.locator("#place-22 .links")).to_contain_text("test_suite.py::test_4")
    expect(page.locator(".folded > summary").last).to_contain_text("test_suite.py:24 in test_3")


@in_chromium_only
def test_the_places_are_whole_without_the_script(training, show):
    page = show(training, java_script_enabled=False)
    expect(page.locator("article")).to_have_count(3)
    page.locator("#place-2 summary", has_text="Tests").click()
    expect(page.locator("#place-2 ul li")).to_have_text(
        [f"test_suite.py::test_logs[{epoch}]" for epoch in range(5)]
    )
    expect(page.locator(".sums")).to_contain_text("kept freed memory")
