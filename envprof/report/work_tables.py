"""The tables of costly lines and modules, of efficiency, and of memory by kind."""

from __future__ import annotations

from envprof.report.table_model import CALLS, NAME, Cell, Column, Table, line_cell, rows_of, time_column
from envprof.summary.run import Process

_SHARE = Column("share", "share", "share")
_LINE = Column("location", "line", "text")
_SIZE = Column("size_bytes", "size", "bytes")


def _hotspots(process: Process) -> Table:
    figures = (_SHARE, *map(time_column, ("python", "operator", "backward", "device")))
    spots = process.hotspots or []
    rows = [
        (*row, line_cell(spot.location), spot.source)
        for row, spot in zip(rows_of(figures, spots), spots, strict=True)
    ]
    return Table("hotspots", "Costly lines", (*figures, _LINE, Column("source", "source", "text")), rows)


def _module_classes(process: Process) -> Table:
    columns = (_SHARE, CALLS, Column("kind", "class", "text"))
    return Table("module_classes", "Module classes", columns, rows_of(columns, process.module_classes or ()))


def _efficiency(process: Process) -> Table:
    figures = (
        time_column("wasted"),
        time_column("time"),
        Column("roof_share", "of the roof", "share"),
        CALLS,
        Column("flops", "FLOPs", "flops"),
        Column("bytes", "moved", "bytes"),
        Column("bound", "bound by", "text"),
        NAME,
        Column("dtype", "dtype", "text"),
    )
    found = process.efficiency.operators if process.efficiency else []
    rows = [(*row, str(each.input_shapes)) for row, each in zip(rows_of(figures, found), found, strict=True)]
    return Table(
        "efficiency", "Operators against the roof", (*figures, Column("shapes", "shapes", "text")), rows
    )


def _memory_by_kind(process: Process) -> Table:
    found, rows = process.memory_by_kind, list[tuple[Cell, ...]]()
    if found:
        rows = [(kind, size) for kind, size in found.parts_bytes().items() if size]
        rows += [(line_cell(line.location, "activations at "), line.size_bytes) for line in found.lines]
    return Table("memory_by_kind", "Tensor memory by kind", (NAME, _SIZE), rows)


BUILDERS = (_hotspots, _module_classes)
HARDWARE_BUILDERS = (_efficiency, _memory_by_kind)
