"""A table as titled columns and rows, which every format can show."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from envprof.report.findings import place
from envprof.summary.findings import Location

Cell = str | int | float | None
Unit = Literal["text", "id", "count", "us", "bytes", "share", "flops"]


@dataclass(frozen=True)
class Column:
    key: str
    """The name in summary.json, in CSV and for --sort."""
    title: str
    unit: Unit


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: tuple[Column, ...]
    rows: list[tuple[Cell, ...]]
    omitted_rows: int = 0
    basis: str = ""
    """What its figures are of, and from which steps."""


class LineCell(str):
    """A cell that names a line of the job, which the page can link to."""

    location: Location


def line_cell(location: Location, before: str = "") -> LineCell:
    cell = LineCell(before + place(location))
    cell.location = location
    return cell


NAME = Column("name", "name", "text")
CALLS = Column("calls", "calls", "count")


def time_column(key: str, title: str | None = None) -> Column:
    return Column(f"{key}_us", title or key.replace("_", " "), "us")


def rows_of(columns: Iterable[Column], items: Iterable[object], *first: Cell) -> list[tuple[Cell, ...]]:
    """Each item's attributes of the columns' keys, after the cells in `first`."""
    getters = [attrgetter(column.key) for column in columns]
    return [(*first, *(get(item) for get in getters)) for item in items]
