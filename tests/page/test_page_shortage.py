"""Failures for want of memory: cases A, C, D and E on the page."""

import re
import sys

from playwright.sync_api import expect

from harness import GIB, PROGRAMS
from harness.browser import cells
from harness.lab import only


def test_a_leak_leads_to_its_victims_and_each_to_who_held_the_gpu(leaked_engine, show):
    page = show(leaked_engine)
    leak = page.locator("#place-1")
    leak.get_by_text("16 victims").click()
    expect(leak.locator("tbody tr")).to_have_count(16)
    victim = cells(leak.locator("table"))[2]
    assert (victim[0], victim[2], victim[4]) == (
        "test_compose.py::test_logits[0]",
        "6.13 GiB",
        "fits",
    )
    leak.locator("tbody tr").nth(1).get_by_role("link", name=re.compile(r"\d s$")).click()
    holders = page.locator("#verdict .inside .shares")
    expect(holders.locator("tbody tr").first).to_have_text(
        re.compile(
            r"\(EngineCore\), for test_audio.py::test_smokecause.*in allocate_kv_cache .*56.03 GiB"
        )
    )
    sizes = [row[1].split() for row in cells(holders)[1:]]
    scale = {"GiB": 1, "MiB": 1 / 1024}
    assert abs(sum(float(size) * scale[unit] for size, unit in sizes) - 79.25) < 0.03
    page.locator("#verdict .inside").get_by_text("On the timeline").click()
    expect(page.locator(".instant .failure")).to_contain_text("could not get 6.13 GiB")
    expect(page.locator(".instant .total")).to_have_text("Allocated74.42 GiB")
    expect(page.locator("#tests .tag", has_text="victim")).to_have_count(16)


def test_an_engine_has_its_breakdown_and_the_settings_that_work(lab, show):
    lab.cards(24 * GIB)
    run = lab.run(
        sys.executable, PROGRAMS / "sized_engine.py", "sglang", "--mem-fraction-static", 0.93
    )
    engine, page = only(run.report.engines), show(run)
    expect(page.locator("h1")).not_to_contain_text("clean")
    page.locator("article").get_by_text("The engine's breakdown").click()
    expect(page.locator("#engine-1")).to_be_focused()
    view = page.locator("#engines")
    parts = {row[0]: row[1] for row in cells(view.locator(".shares"))}
    assert (parts["weights"], parts["CUDA graphs"]) == ("17.10 GiB", "1.50 GiB")
    expect(view).to_contain_text(engine.budget.advice)
    expect(view.locator("tr tr", has_text="as run")).to_contain_text(re.compile("0.93.*too little"))
    recommended = re.compile(f"{engine.budget.recommended_fraction}.*works")
    expect(view.locator("tr tr", has_text="recommended")).to_contain_text(recommended)


def test_a_full_kv_cache_is_a_warning_with_its_tokens_and_victims(lab, show):
    run = lab.bare_pytest(f"""
        llama = ctypes.CDLL("{lab.compile("llama_like.c", "-shared", "-DNEW")}")
        @pytest.mark.parametrize("turn", range(4))
        def test_chat(turn):
            for token in range(3): llama.llama_batch_ext_add_token(64, 0, token)
            assert llama.llama_process(8, 1, 64) == 0
    """)
    page = show(run)
    expect(page.locator("h1")).to_contain_text(
        "the command exited with code 1, but no finding fails"
    )
    assert [row[1] for row in cells(page.locator(".shares"))[1:]] == ["6 tokens", "3 tokens"]
    page.get_by_text("2 victims").click()
    page.locator("article .notes").get_by_role("link", name="test_chat[3]").click()
    expect(page.locator("#tests .inside")).to_contain_text("A victim of")


def test_an_orphan_is_marked_in_the_tree_and_counted_as_leaked(lab, show):
    run = lab.bare_pytest("""
        import strays
        def test_leaves(): say(pid=strays.orphan())
        def test_next(): pass
    """)
    page = show(run)
    page.locator("#place-1").get_by_role("link", name=f"pid {run.said.pid}").click()
    row = page.locator("#processes tr:has(:focus)")
    expect(row).to_contain_text("orphanno end seenstarted by test_suite.py::test_leaves2.00 GiB")
    expect(page.locator(".flame button").first).to_have_text("all2.00 GiB")


def test_the_keyboard_goes_through_changes_tests_and_failures(leaked_engine, show):
    page = show(leaked_engine)
    instant = page.locator(".instant")
    expect(instant.locator(".failure")).to_contain_text("refused to start")
    expect(instant).to_contain_text("during test_compose.py::test_argmax")
    page.get_by_role("button", name="Next failure").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.get_by_label("GPU 0 over time")).to_be_focused()
    for key, test, allocated in [
        ("f", "test_logits[0]", "74.42"),
        ("ArrowRight", "test_logits[0]", "68.29"),
        ("]", "test_logits[1]", "74.42"),
        ("ArrowLeft", "test_logits[1]", "68.29"),
        ("[", "test_logits[0]", "74.42"),
        ("F", "test_argmax", "56.03"),
    ]:
        page.keyboard.press(key)
        expect(instant).to_contain_text(f"during test_compose.py::{test}")
        expect(instant.locator(".total")).to_have_text(f"Allocated{allocated} GiB")
    page.keyboard.press("f")
    expect(instant.locator(".failure")).to_contain_text("could not get 6.13 GiB")
