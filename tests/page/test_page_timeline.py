"""The timeline, by mouse and by keyboard."""

import re
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

from harness import GIB
from harness.lab import only

# As script/timeline/paint.js and chart.js lay a chart out.
LEFT, RIGHT, TOP, FOOT = 58, 8, 20, 7
# The highest row of the plot that has a process's colour, as opposed to a grey.
HIGHEST_BAND = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isColour = (_, at) =>
    at % 4 === 0 && data[at + 3] > 250 && Math.abs(data[at] - data[at + 2]) > 40;
  return Math.floor(data.findIndex(isColour) / 4 / width);
}"""


def state(page, action):
    """The view's times after the action, from the address that the page gives itself."""
    page.evaluate("history.replaceState(null, '', '#')")
    action()
    page.wait_for_url(re.compile(r"#timeline\?"))
    return {name: float(value) for name, value in parse_qsl(page.url.partition("?")[2])}


def press(page, name):
    return state(page, page.locator("#timeline").get_by_role("button", name=name, exact=True).click)


def point(chart, share):
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    return box["x"] + LEFT + share * (box["width"] - LEFT - RIGHT), box["y"] + box["height"] / 2


def test_dragging_the_wheel_and_the_buttons_zoom(two_cards, show):
    page = show(two_cards)
    chart, length = page.get_by_label("GPU 0 over time"), press(page, "Whole run")["to"]
    assert length == pytest.approx(only(two_cards.report.runs).seconds)
    page.mouse.move(*point(chart, 0.25))
    page.mouse.down()
    page.mouse.move(*point(chart, 0.75), steps=3)
    view = state(page, page.mouse.up)
    assert (view["from"] / length, view["to"] / length) == pytest.approx((0.25, 0.75), abs=0.005)
    view = press(page, "Later")
    assert (view["from"] / length, view["to"] / length) == pytest.approx((0.5, 1), abs=0.005)
    view = press(page, "Zoom in")
    assert (view["to"] - view["from"]) / length == pytest.approx(0.25, abs=0.005)
    page.mouse.move(*point(chart, 0.5))
    page.keyboard.down("Control")
    closer = state(page, lambda: page.mouse.wheel(0, -100))
    assert view["from"] < closer["from"] < closer["to"] < view["to"]
    assert closer["from"] + closer["to"] == pytest.approx(view["from"] + view["to"], rel=0.01)


def test_keys_zoom_about_the_chosen_instant(two_cards, show):
    page = show(two_cards)
    page.get_by_label("GPU 0 over time").focus()
    whole, half = (state(page, lambda key=key: page.keyboard.press(key)) for key in "0+")
    assert half["to"] - half["from"] == pytest.approx(whole["to"] / 2)
    assert half["from"] == pytest.approx(whole["at"] / 2)


def test_a_click_says_who_held_what_and_its_address_brings_that_back(two_cards, show):
    page = show(two_cards, fragment="#test-60")
    page.locator("#tests").get_by_text("On the timeline").click()
    instant = page.locator(".instant")
    expect(instant.locator(".total")).to_have_text("Allocated14.00 GiB")
    state(page, lambda: page.mouse.click(*point(page.get_by_label("GPU 0 over time"), 0.85)))
    expect(instant).to_contain_text("during test_suite.py::test_spikes")
    expect(instant.locator(".holder")).to_have_text(re.compile(r"pid \d+ \(.*\)4.00 GiB"))
    kept = "by test_suite.py::test_keeps"
    expect(instant.locator(".part")).to_have_text(
        [re.compile(f"in weights.*{kept}3.00 GiB"), re.compile(f"in cache.*{kept}1.00 GiB")]
    )
    state(page, lambda: page.mouse.click(*point(page.get_by_label("GPU 1 over time"), 0.5)))
    expect(instant).to_contain_text("by the fixture worker8.00 GiB")
    again = show(two_cards, fragment="#" + page.url.partition("#")[2])
    expect(again.locator(".instant")).to_have_text(instant.text_content())
    expect(again.locator(".range")).to_have_text(page.locator(".range").text_content())


def test_an_address_keeps_a_stretch_that_lacks_the_chosen_instant(two_cards, show):
    page = show(two_cards)
    for name in ["Whole run", "Zoom in", "Zoom in", "Zoom in", "Earlier", "Earlier", "Earlier"]:
        view = press(page, name)
    if view["from"] <= view["at"] <= view["to"]:
        view = [press(page, "Later") for _ in range(4)][-1]
    assert not view["from"] <= view["at"] <= view["to"]
    again = show(two_cards, fragment="#" + page.url.partition("#")[2])
    expect(again.locator(".range")).to_have_text(page.locator(".range").text_content())
    assert press(again, "Whole run")["at"] == view["at"]


def test_a_spike_survives_the_thinning_of_a_long_run_and_is_drawn_at_its_height(lab, show):
    run = lab.python("""
        def churn():
            for step in range(25_000): free(alloc((1 + step % 7) * GIB))
        churn(), free(alloc(60 * GIB)), churn()
    """)
    assert only(run.report.devices).peak_bytes == 60 * GIB
    page = show(run)
    expect(page.locator(".instant .total")).to_have_text("Allocated60.00 GiB")
    chart = page.get_by_label("GPU 0 over time")
    plot = chart.bounding_box()["height"] - TOP - FOOT
    assert chart.evaluate(HIGHEST_BAND) == pytest.approx(TOP + plot * (1 - 60 / 80), abs=2)
