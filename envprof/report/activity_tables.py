"""The tables of the wall time, of evaluation and of segments."""

from __future__ import annotations

from msgspec.structs import asdict

from envprof.report import overview
from envprof.report.table_model import CALLS, NAME, Cell, Column, Table, line_cell, rows_of, time_column
from envprof.summary.run import Process

_SHARE = Column("share", "share", "share")
_OPERATOR = (NAME, CALLS, time_column("self_cpu", "self CPU"), time_column("self_device"))


def _wall(process: Process) -> Table:
    wall, rows = process.wall, list[tuple[Cell, ...]]()
    if wall:
        rows = [(name, share * wall.total_us, share) for name, share in overview.wall_shares(process).items()]
        rows[1:1] = [
            (f"start-up: {name.removesuffix('_us').replace('_', ' ')}", time_us, time_us / wall.total_us)
            for name, time_us in (asdict(wall.startup) if wall.startup else {}).items()
        ]
    columns = (NAME, time_column("time"), _SHARE)
    return Table("wall", "Wall time", columns, [row for row in rows if row[1]])


def _title(process: Process) -> str:
    return process.evaluation.kind.capitalize() if process.evaluation else ""


def _evaluation(process: Process) -> Table:
    found, rows = process.evaluation, list[tuple[Cell, ...]]()
    if found:
        parts = [("phase", name, share) for name, share in found.phase_share.items() if share]
        parts += [("line", line_cell(line.location), line.share) for line in found.lines]
        rows = [(kind, name, share * found.total_us, share) for kind, name, share in parts]
    columns = (Column("kind", "kind", "text"), NAME, time_column("time"), _SHARE)
    return Table("evaluation", f"{_title(process)} by phase and line", columns, rows)


def _evaluation_operators(process: Process) -> Table:
    rows = rows_of(_OPERATOR, (process.evaluation.operators if process.evaluation else None) or ())
    return Table("evaluation_operators", f"{_title(process)}: operators in a few calls", _OPERATOR, rows)


def _segments(process: Process) -> Table:
    columns = (
        Column("first_step", "first step", "id"),
        Column("count", "steps", "count"),
        time_column("median"),
        Column("parameters", "parameters", "count"),
        Column("model", "model", "text"),
    )
    segments = process.segments or []
    return Table("segments", "Segments", columns, rows_of(columns, segments if len(segments) > 1 else ()))


def _segment_operators(process: Process) -> Table:
    segments = process.segments or []
    rows = [row for each in segments for row in rows_of(_OPERATOR, each.operators or (), each.first_step)]
    columns = (Column("first_step", "segment from step", "id"), *_OPERATOR)
    return Table("segment_operators", "Operators of the costliest segments", columns, rows)


BUILDERS = (_wall, _evaluation, _evaluation_operators, _segments, _segment_operators)
