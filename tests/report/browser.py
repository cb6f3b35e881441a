"""The chromium on PATH, headless and kept off the network."""

import contextlib
import shutil
from pathlib import Path

TRACES = Path(__file__).parents[3] / "shared" / "traces"


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        with contextlib.closing(browser):
            yield browser


def unfolded(page, table):
    """The table's section, after a click on its title if it was folded."""
    section = page.locator(f"#{table}")
    if not section.locator(".scroll").is_visible():
        section.locator("summary").first.click()
    return section


def column(page, table, number):
    return unfolded(page, table).locator(f"tbody tr:visible td:nth-child({number})").all_inner_texts()


def in_view(locator):
    """Whether it is on the screen, with nothing over its left end."""
    return locator.evaluate(
        """element => {
            const box = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(box.left + 3, box.top + box.height / 2));
        }"""
    )


def broken_links(page):
    return page.evaluate(
        """[...document.querySelectorAll("a[href^='#']")].map(link => link.hash.slice(1))
            .filter(id => document.querySelectorAll(`[id="${id}"]`).length != 1)"""
    )
