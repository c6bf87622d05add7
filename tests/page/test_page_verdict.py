"""What the page opens with, and what holds for all of it."""

import pytest
from playwright.sync_api import expect

from harness.browser import in_chromium_only
from harness.lab import only

MARKUP = "</script><img src=x onerror=alert(1)>"


@in_chromium_only
def test_the_verdict_is_whole_without_the_script(leaked_engine, show):
    page = show(leaked_engine, java_script_enabled=False)
    leak = only(leaked_engine.findings("leak"))
    expect(page.locator("h1")).to_contain_text("1 place to mend")
    verdict = page.locator("article").first.inner_text()
    for part in [
        "56.03 GiB on GPU 0, left by test_audio.py::test_smoke",
        f"pid {leak.pid} (EngineCore)",
        f"engine.py:{leak.site.line} in allocate_kv_cache",
        "return int(check(driver.cuMemAlloc(scaled(56.03))))",
        "test_compose.py::test_argmax and 15 more",
        "Fix: shut the process down",
    ]:
        assert part in verdict
    expect(page.get_by_text("which has not run")).to_be_visible()
    expect(page.locator("#timeline")).to_be_hidden()
    expect(page.locator("#unseen")).to_contain_text("simulated driver")


def test_a_finding_leads_to_each_view_and_each_leads_back(leaked_engine, show):
    page, leak = show(leaked_engine), only(leaked_engine.findings("leak"))
    links = page.locator("#place-1 > div > .links")
    for link, target, back in [
        ("test_audio.py::test_smoke", "#test-2", "#tests"),
        (f"pid {leak.pid}", "#processes .opener:has-text('EngineCore'):focus", "#processes"),
        ("In the flame graph", ".flame button:has-text('test_smoke')", "#flame"),
    ]:
        links.get_by_role("link", name=link).click()
        expect(page.locator(target)).to_be_focused()
        expect(page.locator(target)).to_be_in_viewport()
        page.locator(back).get_by_role("link", name="56.03 GiB on GPU 0, left by").click()
        expect(page.locator("#place-1")).to_be_in_viewport()
        assert page.url.endswith("#place-1")
    links.get_by_role("link", name="On the timeline").click()
    expect(page.get_by_label("GPU 0 over time")).to_be_focused()
    expect(page.locator(".instant")).to_contain_text("allocate_kv_cache")


def test_each_of_many_findings_has_a_fragment(lab, show):
    run = lab.bare_pytest("""
        @pytest.mark.parametrize("size", range(2, 62))
        def test_keeps(size): alloc(size * MIB)
    """)
    page = show(run, fragment="#finding-57")
    expect(page.locator("article")).to_have_count(1)
    row = page.locator("#finding-57")
    expect(row).to_have_text(run.report.findings[56].message)
    expect(row).to_be_in_viewport()
    expect(page.locator("#verdict .inside")).to_contain_text("test_keeps[5]")
    page.get_by_label("Search findings").fill("keeps[17]")
    expect(page.locator("#verdict .opener")).to_have_count(1)
    page.evaluate("location.hash = '#finding-22'")
    expect(page.locator("#finding-22")).to_be_focused()


def test_a_fragment_that_names_nothing_is_ignored(leaked_engine, show):
    page = show(leaked_engine, fragment="#finding-999")
    for fragment in [
        "#place-99",
        "#test-0",
        "#process-99",
        "#engine-7",
        "#test?x",
        "#flame-1",
        "#flame?of=none&test=99",
        "#timeline?run=length&card=9&from=9e99&to=-1&at=x",
        "#timeline?from=NaN&at=-5&card=-1",
    ]:
        page.evaluate(
            "(to) => new Promise((go) => { onhashchange = go; location.hash = to })", fragment
        )
    expect(page.locator(".instant h3")).to_contain_text("GPU 0 at 0.000")


@pytest.mark.parametrize("section", ["timeline", "tests", "flame", "processes", "engines"])
def test_the_address_of_a_section_opens_on_it(leaked_engine, show, section):
    page = show(leaked_engine, fragment=f"#{section}")
    expect(page.locator(f"#{section} > h2")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()


def test_users_text_stays_text_in_every_view(lab, show):
    lab.write(
        "pytest.ini",
        "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = 1",
    )
    run = lab.bare_pytest(f"""
        @pytest.mark.parametrize("text", [0], ids=["{MARKUP}\\u202e{{{{ 7 * 7 }}}}"])
        def test_markup(text):
            open("/proc/self/comm", "w").write("<img src=y>\\x1b")
            driver.cuMemAlloc_v2(byref(c_uint64(start())), 8 * MIB)  # <!--<script>{MARKUP}
    """)
    page = show(run)
    for opener in page.locator("#tests .opener, #processes .opener").all():
        opener.click()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")
    page.locator(".flame button.own").last.click()
    name, source = f"test_markup[{MARKUP}\\u{{202e}}{{{{ 7 * 7 }}}}]", f"# <!--<script>{MARKUP}"
    for view in ["#place-1", ".instant", "#flame", "#processes"]:
        for text in [name, source, "(<img src=y>\\u{1b})"]:
            expect(page.locator(view)).to_contain_text(text)
    expect(page.locator("#test-1")).to_contain_text(name)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_suite_with_no_gpu_has_its_tests_and_no_empty_charts(lab, show):
    lab.remove_driver()
    lab.write("test_plain.py", "def test_sum(): assert 1 + 1 == 2")
    page = show(lab.plugin(None, "--gputrace").succeeded(), fragment="#test-1")
    expect(page.locator("h1")).to_contain_text("clean")
    expect(page.locator("#tests .inside")).to_contain_text("Run by pid")
    expect(page.locator("#timeline, #flame")).to_have_count(0)


def test_a_gap_in_the_trace_is_under_what_was_not_seen(lab, show):
    run = lab.python("alloc(MIB)")
    (run.directory / "1-1-0-00000000.gtlog").write_bytes(b"not a log" * 100)
    page = show(run)
    expect(page.locator("h1")).to_contain_text("incomplete")
    page.locator("#unseen").get_by_role("link", name=only(run.findings("blind")).message).click()
    expect(page.locator("article:target")).to_contain_text("1-1-0-00000000.gtlog")


@pytest.mark.parametrize("case", ["leaked_engine", "two_cards", "training"])
def test_a_narrow_page_does_not_scroll_sideways(request, case, show):
    page = show(request.getfixturevalue(case), width=400, fragment="#test-2")
    page.locator("#process-1").click()
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true })")
    expect(page.locator("article .stack").first).to_be_visible()
    assert page.locator("html").evaluate("(it) => it.scrollWidth - it.clientWidth") == 0


@in_chromium_only
def test_the_theme_is_the_systems_until_it_is_switched(leaked_engine, show):
    page = show(leaked_engine, color_scheme="dark")
    body, picture = page.locator("body"), "document.querySelector('figure canvas').toDataURL()"
    expect(body).to_have_css("background-color", "rgb(20, 23, 27)")
    dark = page.evaluate(picture)
    page.get_by_role("button", name="Dark").click()
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    assert page.evaluate(picture) != dark


def test_a_chosen_theme_is_kept_over_a_reload(leaked_engine, show):
    page = show(leaked_engine)
    for background in ["rgb(20, 23, 27)", "rgb(255, 255, 255)"]:
        page.get_by_role("button", name="Dark").click()
        page.reload()
        page.wait_for_selector(":root.ready", state="attached")
        expect(page.locator("body")).to_have_css("background-color", background)
