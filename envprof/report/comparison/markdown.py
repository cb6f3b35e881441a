"""A comparison for a job summary or a pull request."""

from __future__ import annotations

from envprof.report.comparison import outline
from envprof.report.markdown import blocks
from envprof.summary.comparison import Comparison

_OPEN_TABLES = ("phases", "lines")


def render(found: Comparison, *, rows: int | None = None) -> str:
    items = [f"**{outline.TITLES[title]}:** {blocks.prose(text)}" for title, text in outline.facts(found)]
    for title, messages in (("To settle it", found.advice), ("Warning", found.messages)):
        items += [f"**{title}:** {blocks.prose(each.text)} {blocks.code(each.id)}" for each in messages]
    for title, side in (("Base", found.base), ("New", found.new)):
        items.append(f"**{title}:** {blocks.code(side.path)} ({outline.describe(side)})")
    parts = [f"### {outline.headline(found)}", blocks.bullets(items)]
    for table in outline.tables(found, rows):
        if found.cause and table.key in _OPEN_TABLES:
            parts += [f"**{table.title}**", blocks.table(table)]
        else:
            parts.append(blocks.folded(table.title, blocks.table(table)))
    return blocks.joined(parts) + "\n"
