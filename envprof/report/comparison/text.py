"""A comparison for the terminal."""

from __future__ import annotations

from envprof.messages import printable
from envprof.report.comparison import outline
from envprof.report.text import render_table
from envprof.summary.comparison import Comparison


def render(found: Comparison, *, rows: int | None = None) -> str:
    titled = [
        *outline.facts(found),
        *(("settle", f"{advice.text} [{advice.id}]") for advice in found.advice),
        *(("warning", message.with_id()) for message in found.messages),
        ("base", f"{found.base.path} ({outline.describe(found.base)})"),
        ("new", f"{found.new.path} ({outline.describe(found.new)})"),
    ]
    lines = [outline.headline(found), *(f"{title:8}{text}" for title, text in titled)]
    for table in outline.tables(found, rows):
        lines += ["", *render_table(table)]
    return "".join(printable(line).rstrip() + "\n" for line in lines)
