"""A PyTorch suite on two GPUs: each figure and each link is about the right one."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import cells, instant_rows


def rows(page):
    """The table of tests, by the names of its columns."""
    head, *body = cells(page.locator("#tests .listing"))
    return [dict(zip(head, row, strict=True)) for row in body if len(row) > 1]


def test_the_first_test_is_the_largest_leak_on_its_own_gpu(training, show):
    page = show(training)
    first = rows(page)[0]
    assert first["Test"].startswith("test_suite.py::test_registers")
    assert [first[name] for name in ("Left", "GPU", "Before", "After")] == [
        "8.79 GiB",
        "GPU 1",
        "2.00 GiB",
        "10.79 GiB",
    ]
    page.locator("#tests .opener").first.click()
    page.locator("#tests").get_by_text("On the timeline").click()
    expect(page.get_by_label("GPU 1 over time")).to_be_focused()
    expect(page.locator(".instant h3")).to_contain_text("GPU 1")


@pytest.mark.parametrize("width", [1280, 380])
def test_a_chosen_gpu_has_its_own_figures_on_a_phone_too(training, show, width):
    page = show(training, width=width)
    page.get_by_role("button", name="Own peak").click()
    for gpu, test, peak, left in [
        ("GPU 0", "test_batch[40]", "3.75 GiB", "0 B"),
        ("GPU 1", "test_long_input", "12.70 GiB", "0 B"),
    ]:
        page.get_by_label("GPU", exact=True).select_option(gpu)
        first = rows(page)[0]
        assert test in first["Test"]
        assert (first["Own peak"], first["Left"], first["GPU"]) == (peak, left, gpu)
        expect(page.locator("#tests .help")).to_contain_text(re.compile(f"Own peak is .* on {gpu}"))
    page.get_by_label("GPU", exact=True).select_option("All GPUs")
    peaks = {row["Test"].split("::")[1]: row["Own peak"] for row in rows(page)}
    assert peaks["test_batch[40]"] == "7.50 GiB"


def test_only_tests_that_call_for_action_have_findings(training, show):
    page = show(training)
    page.get_by_label("With findings").check()
    names = [name.split("::")[1] for name in page.locator("#tests .opener").all_text_contents()]
    assert names == ["test_registers", *(f"test_logs[{n}]" for n in range(5)), "test_too_big"]


def test_a_test_that_is_too_big_is_no_victim(training, show):
    page = show(training)
    page.get_by_label("Search tests").fill("too_big")
    expect(page.locator("#tests .tag")).to_have_text(["oom", "failed"])
    expect(page.locator("#timeline .legend")).to_contain_text("ran out of memory by itself")
    assert "victim" not in page.inner_text("main").lower()


@pytest.mark.parametrize(
    ("fragment", "gpu", "line", "held"),
    [
        ("#place-1", "GPU 1", "in test_registers", "8.79 GiB"),
        ("#place-2", "GPU 0", "in test_logs", "1.46 GiB"),
        ("#finding-2", "GPU 0", "in test_logs", "300.00 MiB"),
    ],
)
def test_a_leak_leads_to_an_instant_that_holds_it(training, show, fragment, gpu, line, held):
    page = show(training, fragment=fragment)
    entry = page.locator(fragment if "place" in fragment else "#verdict .inside")
    entry.get_by_text("On the timeline").click()
    expect(page.get_by_label(f"{gpu} over time")).to_be_focused()
    expect(page.locator(".instant .part", has_text=line).locator("> span")).to_have_text(held)


def test_an_instants_rows_add_up_and_live_tensors_are_not_idle(training, show):
    page = show(training)
    expect(page.locator(".instant .failure")).to_contain_text("could not get 29.30 GiB")
    sizes = {name: size for _, name, size in instant_rows(page)}
    assert [size for name, size in sizes.items() if "in test_logs" in name] == ["1.46 GiB"]
    assert [sizes[name] for name in ("Driver overhead", "Free", "Capacity")] == [
        "512.00 MiB",
        "18.69 GiB",
        "24.00 GiB",
    ]


@pytest.mark.parametrize("gpu", ["GPU 0", "GPU 1"])
def test_the_rows_add_up_at_the_peak_of_each_of_the_last_tests(training, show, gpu):
    page = show(training)
    page.get_by_label(f"{gpu} over time").focus()
    seen = set()
    for _ in range(10):
        page.keyboard.press("[")
        instant_rows(page)
        seen.add(page.inner_text(".instant > p"))
    assert len(seen) == 10


def test_the_next_failure_is_found_on_another_gpu(training, show):
    page = show(training, fragment="#timeline?card=1&at=0")
    expect(page.locator(".instant h3")).to_contain_text("GPU 1")
    page.get_by_role("button", name="Next failure").click()
    expect(page.locator(".instant h3")).to_contain_text("GPU 0")
    expect(page.locator(".instant .failure")).to_contain_text("could not get 29.30 GiB")
