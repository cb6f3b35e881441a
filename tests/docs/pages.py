from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def fences(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]
