"""A table as titled columns and rows, which every format can show."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Literal

from envprof.report.findings import place
from envprof.summary.findings import Location

Cell = str | int | float | None
Row = tuple[Cell, ...]
Unit = Literal["text", "id", "count", "us", "bytes", "share", "flops"]


@dataclass(frozen=True)
class Column:
    """The constructors below are cached, because every process of a large run asks for the same columns."""

    key: str  # its name in summary.json, in CSV and for --sort
    title: str
    unit: Unit

    @classmethod
    @cache
    def text(cls, key: str, title: str | None = None) -> Column:
        return cls(key, title or key.replace("_", " "), "text")

    @classmethod
    @cache
    def count(cls, key: str, title: str | None = None) -> Column:
        return cls(key, title or key.replace("_", " "), "count")

    @classmethod
    @cache
    def time(cls, key: str, title: str | None = None) -> Column:
        return cls(f"{key}_us", title or key.replace("_", " "), "us")

    @classmethod
    @cache
    def size(cls, key: str, title: str | None = None) -> Column:
        return cls(f"{key}_bytes", title or key.replace("_", " "), "bytes")


NAME = Column.text("name")
CALLS = Column.count("calls")
SELF_CPU = Column.time("self_cpu", "self CPU")
SHARE = Column("share", "share", "share")
FLOPS = Column("flops", "FLOPs", "flops")


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: tuple[Column, ...]
    rows: Sequence[Row]
    omitted_rows: int = 0
    basis: str = ""  # what the figures measure, and over which steps

    @classmethod
    def of(cls, key: str, title: str, items: Iterable[object] | None, *columns: Column) -> Table:
        return cls(key, title, columns, rows_of(columns, items))

    def limited(self, rows: int) -> Table:
        """Keeps the first `rows` rows, or all of them if `rows` is negative."""
        if rows < 0:
            return self
        return replace(self, rows=self.rows[:rows], omitted_rows=max(len(self.rows) - rows, 0))

    def without_empty_columns(self) -> Table:
        used = [n for n in range(len(self.columns)) if any(row[n] is not None for row in self.rows)]
        rows = [tuple(row[n] for n in used) for row in self.rows]
        return replace(self, columns=tuple(self.columns[n] for n in used), rows=rows)


class LineCell(str):
    """A cell that names a line of the job, which the page can link to."""

    location: Location


def line_cell(location: Location, before: str = "") -> LineCell:
    cell = LineCell(before + place(location))
    cell.location = location
    return cell


def calls_cell(mean: float | None) -> Cell:
    """Shows a whole number of calls without a decimal point."""
    return int(mean) if mean is not None and mean % 1 == 0 else mean


def rows_of(columns: Iterable[Column], items: Iterable[object] | None, *first: Cell) -> list[Row]:
    """Makes a row for each item: the cells in `first`, then the attributes that the columns' keys name."""
    getters = [attrgetter(column.key) for column in columns]
    return [(*first, *(get(item) for get in getters)) for item in items or ()]
