"""A run with growth opens on the place, its curve and its rate."""

import re
import sys

import pytest
from playwright.sync_api import expect

from harness import MIB
from harness.lab import only


def test_the_page_opens_on_the_growing_place_with_its_curve_and_rate(lab, show):
    code = """
        history = []
        for _ in range(40):
            free(alloc(MIB))
            driver.cuMemAlloc_v2(byref(address := c_uint64()), c_uint64(8 * MIB))
            history.append(address)
    """
    page = show(lab.run(sys.executable, lab.script(code)))
    finding = page.locator("#place-1")
    expect(finding).to_contain_text("main.py:5 in <module>")
    expect(finding).to_contain_text("kept by __main__.history[*], 40 allocations")
    expect(finding.locator(".rates")).to_contain_text("8.00 MiB a step, in 40 steps")
    curve = finding.get_by_role("img", name=re.compile("from 8.00 MiB at .* to 320.00 MiB at"))
    expect(curve).to_be_in_viewport(ratio=1)
    points = curve.locator("polyline").get_attribute("points").split()
    heights = [float(point.split(",")[1]) for point in points]
    assert (heights[0], heights[-1], heights) == (975, 0, sorted(heights, reverse=True))
    curve.hover(position={"x": curve.bounding_box()["width"] - 2, "y": 20})
    expect(finding.locator(".readout")).to_contain_text("320.00 MiB at")


@pytest.mark.parametrize("pause", [0, 0.04])
def test_a_rate_is_given_only_for_a_time_that_the_rise_lasted(lab, show, pause):
    run = lab.python(f"for _ in range(40): alloc(8 * MIB), {pause} and time.sleep({pause})")
    growth = only(run.findings("growth")).growth
    rates = ["8.00 MiB a step, in 40 steps"]
    if growth.curve[-1].seconds - growth.curve[0].seconds >= 1:
        rates.append(f"{growth.bytes_per_second / MIB:.2f} MiB a second")
    expect(show(run, fragment="#finding-1").locator(".inside .rates > span")).to_have_text(rates)
