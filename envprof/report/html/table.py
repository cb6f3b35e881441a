"""A table's cells as the page shows and sorts them."""

from __future__ import annotations

from typing import NamedTuple

from envprof.report.overview import clipped
from envprof.report.tables import Cell, Table, Unit
from envprof.report.text import cell_text

_MAX_CELL_CHARS = 400


def table_view(table: Table) -> list[list[CellView]]:
    return [
        [_cell(cell, column.unit) for cell, column in zip(row, table.columns, strict=True)]
        for row in table.rows
    ]


class CellView(NamedTuple):
    text: str
    sort_value: str | None  # None for text, and empty for a number that is unknown


def _cell(cell: Cell, unit: Unit) -> CellView:
    text = clipped(cell_text(cell, unit), _MAX_CELL_CHARS)
    if unit == "text":
        return CellView(text, None)
    return CellView(text, f"{cell:.15g}" if isinstance(cell, int | float) else "")
