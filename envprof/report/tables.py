"""Which tables a summary has, as titled columns and rows that every format can show.

To add a table, write a function from a process to a `Table` and list it in `_BUILDERS`, and say in
`basis.TABLES` what its figures are of.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import itemgetter

from envprof.messages import InputError
from envprof.report import activity_tables, basis, option_tables, profile_tables, rank_tables, work_tables
from envprof.report.table_model import CALLS, NAME, Cell, Column, Table, Unit, rows_of, time_column
from envprof.summary.run import Process, Steps

__all__ = ["DEFAULT_ROW_LIMIT", "Cell", "Column", "Table", "Unit", "sort_key", "tables"]

DEFAULT_ROW_LIMIT = 50

_TOTAL = Column("total_us", "total", "us")
_DEVICE = Column("device", "device", "id")


def _per_device(process: Process, key: str, title: str, part: str, *columns: Column) -> Table:
    """A table of one attribute of each device, which may be a list, a struct or None."""
    rows = []
    for device in process.devices or ():
        items = getattr(device, part) or []
        rows += rows_of(columns, items if isinstance(items, list) else [items], device.index)
    return Table(key, title, (_DEVICE, *columns), rows)


def _operators(process: Process) -> Table:
    columns = (
        NAME,
        CALLS,
        time_column("self_cpu", "self CPU"),
        time_column("total_cpu", "total CPU"),
        time_column("self_device"),
        time_column("total_device"),
        Column("flops", "FLOPs", "flops"),
    )
    return Table("operators", "Operators", columns, rows_of(columns, process.operators or ()))


def _devices(process: Process) -> Table:
    columns = tuple(map(time_column, ("span", "busy", "idle", "compute", "communication", "overlap")))
    rows = [row for device in process.devices or () for row in rows_of(columns, [device], device.index)]
    return Table("devices", "Devices", (_DEVICE, *columns), rows)


def _idle_causes(process: Process) -> Table:
    columns = map(time_column, ("host", "other_stream", "between_kernels", "unknown"))
    return _per_device(process, "idle_causes", "Idle time by cause", "idle_causes", *columns)


def _launch_delays(process: Process) -> Table:
    columns = (Column("count", "events", "count"), *map(time_column, ("mean", "median", "p95", "max")))
    return _per_device(process, "launch_delays", "Launch delays", "launch_delay", *columns)


def _kernels(process: Process) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for device in process.devices or ():
        whole_us = sum(kernel.total_us for kernel in device.kernels or ())
        rows += [
            (
                device.index,
                each.name,
                each.calls,
                each.total_us,
                each.total_us / whole_us if whole_us else None,
            )
            for each in device.kernels or ()
        ]
    return Table(
        "kernels", "Kernels", (_DEVICE, NAME, CALLS, _TOTAL, Column("share", "share", "share")), rows
    )


def _copies(process: Process) -> Table:
    size = Column("size_bytes", "size", "bytes")
    return _per_device(process, "copies", "Copies and fills", "copies", NAME, CALLS, _TOTAL, size)


def _synchronisations(process: Process) -> Table:
    columns = (NAME, Column("operator", "in operator", "text"), CALLS, _TOTAL)
    rows = rows_of(columns, process.trace.synchronisations if process.trace else ())
    return Table("synchronisations", "Host waiting for a device", columns, rows)


_BUILDERS: tuple[Callable[[Process], Table], ...] = (
    *rank_tables.BUILDERS,
    *work_tables.BUILDERS,
    *activity_tables.BUILDERS,
    *profile_tables.BUILDERS,
    _operators,
    *work_tables.HARDWARE_BUILDERS,
    _devices,
    _idle_causes,
    _launch_delays,
    _kernels,
    _copies,
    _synchronisations,
    *option_tables.BUILDERS,
)
# Without --sort, a table goes by the first of these that it has values for.
_DEFAULT_SORTS = ("self_device_us", "self_cpu_us", "total_us")


def tables(process: Process, *, sort: str | None = None, rows: int | None = None) -> list[Table]:
    """The tables that have rows, less the columns that have no value.

    `sort` orders the tables that have that column. `rows` is -1 for all, or None for the run's `row_limit`.
    """
    if rows is None:
        rows = (process.options or {}).get("row_limit", DEFAULT_ROW_LIMIT)
    sorts = _DEFAULT_SORTS if sort is None else (sort_key(sort), *_DEFAULT_SORTS)
    built = (build(process) for build in _BUILDERS)
    filled = (replace(table, basis=basis.TABLES[table.key](process)) for table in built if table.rows)
    return [_limit(_sort(_without_empty_columns(table), sorts), rows) for table in filled]


def sort_key(text: str) -> str:
    """The column that `text` names; the unit may be left off."""
    blank = Process(status="finished", steps=Steps(count=0))
    keys = dict.fromkeys(column.key for build in _BUILDERS for column in build(blank).columns)
    wanted = text.lower().replace("-", "_")
    for key in (wanted, f"{wanted}_us", f"{wanted}_bytes"):
        if key in keys:
            return key
    raise InputError(f"cannot sort by {text!r}; the columns are {', '.join(keys)}")


def _without_empty_columns(table: Table) -> Table:
    used = [index for index in range(len(table.columns)) if any(row[index] is not None for row in table.rows)]
    return replace(
        table,
        columns=tuple(table.columns[index] for index in used),
        rows=[tuple(row[index] for index in used) for row in table.rows],
    )


def _sort(table: Table, sorts: Iterable[str]) -> Table:
    """Amounts go largest first and names from A to Z. Ties keep the next order in `sorts`."""
    positions = {column.key: index for index, column in enumerate(table.columns)}
    rows = table.rows
    for key in reversed([key for key in sorts if key in positions]):
        index = positions[key]
        known = [row for row in rows if row[index] is not None]
        known.sort(key=itemgetter(index), reverse=table.columns[index].unit not in ("text", "id"))
        rows = known + [row for row in rows if row[index] is None]
    return replace(table, rows=rows)


def _limit(table: Table, rows: int) -> Table:
    if rows < 0:
        return table
    return replace(table, rows=table.rows[:rows], omitted_rows=max(len(table.rows) - rows, 0))
