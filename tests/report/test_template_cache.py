"""The cache of compiled templates only saves time: the page is the same whatever state it is in."""

import pytest

from envprof.report import html
from envprof.report.html import page
from tests.report.builders import process, run


@pytest.fixture
def render(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def as_a_new_process():
        page._environment.cache_clear()
        return html.render(run(process()))

    yield as_a_new_process
    page._environment.cache_clear()


def test_a_later_process_compiles_nothing(render, monkeypatch):
    first = render()
    monkeypatch.setattr("jinja2.Environment.compile", None)
    assert render() == first


@pytest.mark.parametrize("kept_bytes", [0, 15, 20, 200])
def test_files_that_were_cut_short_are_compiled_again(render, tmp_path, kept_bytes):
    first, files = render(), list(tmp_path.glob("cache/**/*.cache"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:kept_bytes])
    assert render() == first


def test_a_cache_folder_that_cannot_be_made(render, tmp_path, monkeypatch):
    first = render()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert render() == first
