import itertools
import os
import shutil

import pytest

from envprof.report import html
from tests.report.browser import chromium


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a summary or a file. Whatever the test does, the page must log nothing and fetch nothing."""
    problems, pages, numbers = [], [], itertools.count()

    def open_page(source, **context):
        if not isinstance(source, os.PathLike):
            text, source = html.render(source), tmp_path / f"{next(numbers)}.html"
            source.write_text(text, "utf-8")
        address = source.resolve().as_uri()
        page = browser.new_page(offline=True, **context)
        pages.append(page)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url == address or problems.append(request.url))
        page.goto(address)
        return page

    open_page.problems = problems
    yield open_page
    for page in pages:
        page.close()
    assert problems == []
