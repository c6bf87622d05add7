"""The page of a scheduled run."""

from harness.scheduling import entry, scheduled, two_cards, write_plan

SUITE = """
    def hold(size): address = alloc(size * GIB); time.sleep(0.3); free(address)
    def test_grown(): hold(6)
    def test_pair():
        start(1); other = alloc(12 * GIB); start(0); hold(12); free(other)
    @pytest.mark.parametrize("text", ["<img src=x>"])
    def test_new(text): hold(1)
    def test_plain(): time.sleep(0.3)
"""


def test_each_card_shows_its_bookings_and_its_workers_tests(lab, show):
    two_cards(lab)
    write_plan(lab, test_grown=entry(2), test_pair=entry(12, 12), test_plain=entry())
    page = show(scheduled(lab, SUITE, 2).succeeded())
    charts = page.locator("#schedule figure")
    titles = ["GPU 0, 24.00 GiB", "GPU 1, 24.00 GiB", "Tests with no GPU memory"]
    assert charts.locator("h3").all_inner_texts() == titles
    assert [chart.locator("a", has_text="test_pair").count() for chart in charts.all()] == [1, 1, 0]
    assert "2 workers ran 4 tests" in page.inner_text(".schedule-summary")
    assert charts.locator("a.alone").inner_text().startswith("test_new[<img src=x>]")
    full = charts.filter(has=page.locator("a.alone")).locator(".booked")
    assert full.get_attribute("title") == "At most 24.00 GiB of 24.00 GiB was booked"
    grown = charts.locator("a.outgrown")
    assert "needed 6.00 GiB, booked 2.00 GiB" in grown.get_attribute("title")
    grown.click()
    page.wait_for_function("() => document.activeElement.textContent.includes('test_grown')")
    assert page.evaluate("document.activeElement.closest('#tests') !== null")
