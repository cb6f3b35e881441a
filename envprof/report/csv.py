"""Every table of every process as one rectangular sheet, which a spreadsheet or pandas can filter."""

from __future__ import annotations

import csv
import io

from envprof.messages import printable
from envprof.report.table_model import Cell
from envprof.report.tables import tables
from envprof.summary.run import Summary

_FORMULA_STARTS = (
    "=",
    "+",
    "-",
    "@",
    "\N{FULLWIDTH EQUALS SIGN}",
    "\N{FULLWIDTH PLUS SIGN}",
    "\N{FULLWIDTH HYPHEN-MINUS}",
    "\N{FULLWIDTH COMMERCIAL AT}",
)


def render(summary: Summary, *, sort: str | None = None, rows: int | None = None) -> str:
    """A sheet cannot say that rows were left out, so it has them all unless `rows` is given."""
    keys = dict.fromkeys(("table", "process", "rank"))
    records = []
    for process in summary.processes:
        for table in tables(process, sort=sort, rows=-1 if rows is None else rows):
            own_keys = [column.key for column in table.columns]
            keys.update(dict.fromkeys(own_keys))
            for row in table.rows:
                cells = map(_as_text, (table.key, process.path, process.rank, *row))
                records.append(dict(zip(("table", "process", "rank", *own_keys), cells, strict=True)))
    output = io.StringIO()
    writer = csv.DictWriter(output, list(keys), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return output.getvalue()


def _as_text(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
