"""A report's page in real Chromium and Firefox, with no network."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from harness import outside

NAMES = ["chromium", "chromium-browser", "google-chrome"]
DEBIAN = ["chromium", "chromium-common", "fonts-liberation"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
# conda's Firefox does not name the libraries that it loads.
FIREFOX = ["firefox=157.*", "gtk3", "alsa-lib"]
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@contextlib.contextmanager
def launched(engine, program, **options):
    with sync_playwright() as playwright:
        yield playwright[engine].launch(executable_path=program, **options)


def chromium():
    """The one on the path, or Debian's, or else Playwright's own, which says how to install it."""
    program, variables = next(filter(None, map(shutil.which, NAMES)), None), None
    if not program and (folder := outside.from_debian(*DEBIAN)):
        program, variables = folder / "usr/lib/chromium/chromium", outside.debian_variables(folder)
    return launched("chromium", program, args=QUIET, env=variables)


def firefox():
    """An ordinary release, driven by WebDriver BiDi."""
    prefix = outside.from_conda(*FIREFOX)
    variables = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib")}
    return launched("firefox", prefix / "bin" / "firefox", channel="moz-firefox", env=variables)


BROWSERS = {"chromium": chromium, "firefox": firefox}
# Playwright cannot turn Firefox's scripts off, or change its system's theme.
in_chromium_only = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@contextlib.contextmanager
def opened(browser, path, fragment="", width=1280, before="", **options):
    """The page, once its script has run. It must log nothing, throw nothing and ask for nothing."""
    viewport = {"width": width, "height": 900}
    with contextlib.closing(browser.new_context(offline=True, viewport=viewport, **options)) as tab:
        page, troubles = tab.new_page(), []
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: troubles.append(request.url))
        page.add_init_script(before)
        try:
            page.goto(path.as_uri() + fragment)
            if options.get("java_script_enabled", True):
                page.wait_for_selector(":root.ready", state="attached")
            yield page
        finally:
            assert [trouble for trouble in troubles if trouble != path.as_uri()] == []


def cells(table):
    """The text of a table's own rows, without those of the tables within it."""
    return table.evaluate(
        "(it) => [...(it.rows ?? it.querySelector('table').rows)]"
        ".map((row) => [...row.cells].map((cell) => cell.innerText))"
    )


def instant_rows(page):
    """Each row of the chosen instant as its class, its words and its size, once they add up."""
    rows = page.locator(".instant .row:not(details .row)").evaluate_all(
        "(rows) => rows.map((row) => [row.classList[1],"
        " ...[...row.children].map((it) => it.textContent)])"
    )

    def add_up(parts, whole):
        figures = [size.split() for kind, _, size in rows if kind in parts]
        wholes = [size.split() for kind, _, size in rows if kind == whole]
        sums = [sum(float(n) * UNITS[unit] for n, unit in each) for each in (figures, wholes)]
        rounding = sum(0.005 * UNITS[unit] for _, unit in figures + wholes)
        assert abs(sums[0] - sums[1]) <= rounding, rows

    add_up({"part"}, "holder")
    add_up({"holder"}, "total")
    add_up({"total", "rest"}, "capacity")
    return [tuple(row) for row in rows]
