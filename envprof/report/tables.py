"""Builds a process's tables, sorts them and cuts them to length.

To add a table, write a function from a process to a `Table`, and list it in its module's `BUILDERS`. Then say
in `basis.TABLES` what its figures measure.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from operator import itemgetter

from envprof.messages import InputError
from envprof.report import basis, device_tables, loop_tables, option_tables
from envprof.report.table_model import Table
from envprof.summary.run import Process, Steps

_DEFAULT_ROWS = 50
_BUILDERS = (*loop_tables.BUILDERS, *device_tables.BUILDERS, *option_tables.BUILDERS)
# Without --sort, a table is sorted by the first of these columns that has values.
_DEFAULT_SORTS = ("self_device_us", "self_cpu_us", "total_us")


def tables(process: Process, *, sort: str | None = None, rows: int | None = None) -> list[Table]:
    """Returns the tables that have rows, without their empty columns.

    `sort` orders the tables that have that column. `rows` is -1 for all, or None for the run's `row_limit`.
    """
    if rows is None:
        rows = (process.options or {}).get("row_limit", _DEFAULT_ROWS)
    sorts = _DEFAULT_SORTS if sort is None else (sort_key(sort), *_DEFAULT_SORTS)
    built = (build(process) for build in _BUILDERS)
    filled = (replace(table, basis=basis.TABLES[table.key](process)) for table in built if table.rows)
    return [_sort(table.without_empty_columns(), sorts).limited(rows) for table in filled]


def sort_key(text: str) -> str:
    """Returns the key of the column that `text` names. The unit may be left off."""
    blank = Process(status="finished", steps=Steps(count=0))
    keys = dict.fromkeys(column.key for build in _BUILDERS for column in build(blank).columns)
    wanted = text.lower().replace("-", "_")
    for key in (wanted, f"{wanted}_us", f"{wanted}_bytes"):
        if key in keys:
            return key
    raise InputError(f"cannot sort by {text!r}; the columns are {', '.join(keys)}")


def _sort(table: Table, sorts: Iterable[str]) -> Table:
    """Amounts go largest first and names from A to Z. The next key in `sorts` breaks ties."""
    positions = {column.key: index for index, column in enumerate(table.columns)}
    rows = table.rows
    for key in reversed([key for key in sorts if key in positions]):
        index = positions[key]
        known = [row for row in rows if row[index] is not None]
        known.sort(key=itemgetter(index), reverse=table.columns[index].unit not in ("text", "id"))
        rows = known + [row for row in rows if row[index] is None]
    return replace(table, rows=rows)
