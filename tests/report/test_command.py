import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from envprof.report import html, markdown
from envprof.summary import encode
from tests.jobs import CHECKOUT
from tests.report.builders import named

SUMMARY = named("漢字")


@pytest.fixture
def report(tmp_path):
    (tmp_path / "summary.json").write_bytes(encode(SUMMARY))

    def command(*arguments, **environ):
        # Without a display or a terminal, $BROWSER is the only browser that Python finds on Linux.
        environ = {"PATH": "", "TMPDIR": str(tmp_path), "PYTHONIOENCODING": "ascii", **environ}
        environ["PYTHONPATH"] = str(CHECKOUT)
        line = [sys.executable, "-m", "envprof", "report", "summary.json", *arguments]
        return subprocess.run(line, cwd=tmp_path, env=environ, capture_output=True, encoding="utf-8")

    return command


@pytest.mark.parametrize(("name", "module"), [("html", html), ("markdown", markdown)])
def test_formats_are_utf8_in_any_locale(report, name, module):
    assert report("--format", name).stdout == module.render(SUMMARY)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a browser")
class TestOpen:
    def test_it_hands_the_page_to_the_browser(self, report, tmp_path):
        browser = tmp_path / "browser"
        browser.write_text('#!/bin/sh\necho "$1" > opened\n')
        os.chmod(browser, 0o755)
        result = report("--open", BROWSER=str(browser))
        page = Path(result.stdout.strip())
        assert (result.returncode, result.stderr) == (0, "")
        assert (tmp_path / "opened").read_text().strip() == page.as_uri()
        assert page.read_text("utf-8") == html.render(SUMMARY)

    def test_without_a_browser_it_says_where_the_page_is(self, report, tmp_path):
        result = report("--open", "--output", "page.html")
        assert result.returncode == 0
        assert "Copy page.html" in result.stderr
        assert "[no-browser]" in result.stderr
        assert (tmp_path / "page.html").read_text("utf-8") == html.render(SUMMARY)


def test_a_summary_with_broken_charts_gets_one_line(report, tmp_path):
    broken = json.loads(encode(SUMMARY))
    broken["processes"][0]["charts"]["steps"]["longest_us"].pop()
    (tmp_path / "summary.json").write_text(json.dumps(broken))
    result = report("--format", "html")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert "step series" in result.stderr


def test_only_the_page_can_be_opened(report):
    result = report("--open", "--format", "csv")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--format csv" in result.stderr


def test_links_to_traces_lead_from_wherever_the_page_is(report, tmp_path):
    (tmp_path / "pages").mkdir()
    assert report("--format", "html", "--output", "pages/page.html").returncode == 0
    assert 'href="./../trace%20%231.json"' in html.render(named("trace #1.json"), root="..")
    assert (tmp_path / "pages" / "page.html").read_text("utf-8") == html.render(SUMMARY, root="..")


@pytest.mark.parametrize(
    "path", ["javascript:alert(1)", "//host/share", "\\\\host\\share", "https://a.example"]
)
def test_a_traces_link_never_leaves_the_machine(path):
    addresses = re.findall(r'href="([^"]*)" download', html.render(named(path)))
    assert addresses
    assert all(urlsplit(urljoin("file:///run/", address))[:2] == ("file", "") for address in addresses)
