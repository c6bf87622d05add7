"""Abandoned engines on the page: real vLLM's recorded runs, and the demo."""

import re

from playwright.sync_api import expect

from harness.browser import cells, instant_rows


def held_at_the_end(page):
    """The test that started each process that held memory then. It opens that flame graph too."""
    page.get_by_role("button", name="Held at the end").click()
    head, *rows = (row for row in cells(page.locator("#processes .listing")) if len(row) > 1)
    held = [(row[0].split()[-1], row[head.index("At the end")]) for row in rows]
    return [(test, size) for test, size in held if size != "0 B"]


def test_an_abandoned_vllm_is_one_place_with_its_parts(recorded, show):
    page = show(recorded("vllm-leak"))
    expect(page.locator("h1")).to_contain_text("1 place to mend")
    place = page.locator("article")
    expect(place.locator("h3")).to_contain_text("78.02 GiB on GPU 0")
    expect(place.locator("> p > b.line")).to_contain_text("test_vllm.py:42 in test_keeps_engine")
    expect(place).to_contain_text("77.46 GiB KV cache + 260.21 MiB weights")
    expect(place.locator(".fix")).to_have_count(1)
    place.get_by_text("1 victim").click()
    assert cells(place.locator("table"))[1][0] == "test_vllm.py::test_victim"


def test_vllms_leak_leads_to_an_instant_that_holds_it(recorded, show):
    page = show(recorded("vllm-leak"))
    page.locator("article").get_by_text("On the timeline").click()
    expect(page.get_by_label("GPU 0 over time")).to_be_focused()
    holders = [row[1:] for row in instant_rows(page) if row[0] == "holder"]
    assert holders == [("pid 122 (python)", "78.02 GiB")]
    expect(page.locator(".instant .part .line")).to_have_text(
        [re.compile(":42 in test_keeps_engine")]
    )


def test_a_vllm_that_frees_its_memory_as_it_exits_still_held_it_after_the_tests(recorded, show):
    page = show(recorded("vllm-leak"))
    assert held_at_the_end(page) == [("test_vllm.py::test_keeps_engine", "78.02 GiB")]
    # The flame graph leaves out 27 MiB of idle cache.
    expect(page.locator(".flame button").first).to_have_text("all77.99 GiB")


def test_each_rank_of_vllm_has_its_gpu(recorded, show):
    page = show(recorded("vllm-two-ranks"))
    expect(page.locator("h1.good")).to_contain_text("clean")
    expect(page.locator("#engines .opener")).to_have_text(
        ["vLLM: pid 43 (python) on GPU 0", "vLLM: pid 44 (python) on GPU 1"]
    )
    for gpu, pid in [("GPU 0", 43), ("GPU 1", 44)]:
        page.get_by_label(f"{gpu} over time").press("p")
        holders = [row[1:] for row in instant_rows(page) if row[0] == "holder"]
        assert holders == [(f"pid {pid} (python)", "21.76 GiB")]


def test_the_fixture_that_started_an_engine_is_set_as_code(recorded, show):
    expect(show(recorded("vllm-servers")).locator("#engines .under code")).to_have_text(
        ["server", "setUpClass"]
    )


def test_only_the_abandoned_engine_holds_memory_at_the_end(leaked_engine, show):
    page = show(leaked_engine)
    assert held_at_the_end(page) == [("test_audio.py::test_smoke", "56.03 GiB")]
    expect(page.locator(".flame button").first).to_have_text("all56.03 GiB")


def test_an_engine_that_a_leak_crowded_out_is_told_to_mend_the_leak(leaked_engine, show):
    engine = show(leaked_engine).locator("#engines .inside")
    expect(engine.locator(".fix")).to_contain_text(
        re.compile("test_audio.py::test_smoke had left 56.03 GiB.*mend that leak")
    )
    expect(engine.locator("a[href='#place-1']")).to_contain_text("56.03 GiB on GPU 0")
    assert "0.27" not in engine.inner_text()
    engine.get_by_text("If that memory has to stay").click()
    expect(engine.locator("tr tr, .budget tr", has_text="recommended")).to_contain_text("0.27")
