"""A table's cells as the page shows and sorts them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from envprof.report.names import shortened
from envprof.report.overview import clipped
from envprof.report.table_model import Cell, LineCell, Table
from envprof.report.text import cell_text
from envprof.summary.findings import Location

_MAX_CELL_CHARS = 10_000
_FOLDED_CHARS = 120
_WIDE_CHARS = 9


class CellView(NamedTuple):
    text: str
    sort_value: str | None  # None for text, and empty for a number that is unknown
    whole: str | None = None  # the full text, if `text` is shortened
    link: str | None = None


class TableView(NamedTuple):
    is_wide: list[bool]  # for each column: whether it needs a line of its own on a narrow screen
    rows: list[list[CellView]]


def table_view(table: Table, to_line: Callable[[Location], str | None] | None = None) -> TableView:
    texts = [
        [
            clipped(cell_text(cell, column.unit), _MAX_CELL_CHARS)
            for cell, column in zip(row, table.columns, strict=True)
        ]
        for row in table.rows
    ]
    short = shortened((text for row in texts for text in row if len(text) > _FOLDED_CHARS), _FOLDED_CHARS)

    def view(cell: Cell, text: str, is_text: bool) -> CellView:
        if not is_text:
            return CellView(text, f"{cell:.15g}" if isinstance(cell, int | float) else "")
        link = to_line(cell.location) if to_line and isinstance(cell, LineCell) else None
        shown = short.get(text, text)
        return CellView(shown, None, None if shown == text else text, link)

    are_text = [column.unit == "text" for column in table.columns]
    return TableView(
        [is_text and any(len(row[n]) > _WIDE_CHARS for row in texts) for n, is_text in enumerate(are_text)],
        [list(map(view, row, its_texts, are_text)) for row, its_texts in zip(table.rows, texts, strict=True)],
    )
