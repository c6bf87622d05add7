"""A report's page in real Chromium, with no network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

NAMES = ["chromium", "chromium-browser", "google-chrome"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextlib.contextmanager
def chromium():
    """The one on the path, or else Playwright's own, which says how to install it."""
    program = next(filter(None, map(shutil.which, NAMES)), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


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
            assert troubles == [path.as_uri()]


def cells(table):
    table.wait_for()
    return [row.locator("th, td").all_inner_texts() for row in table.locator("tr").all()]
