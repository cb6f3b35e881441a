"""The tables that say where the job's time goes: hangs, costly lines, wall time, evaluation and regions."""

from __future__ import annotations

import os

from envprof import units
from envprof.report import overview
from envprof.report.findings import place
from envprof.report.table_model import (
    CALLS,
    NAME,
    SELF_CPU,
    SHARE,
    Column,
    Row,
    Table,
    calls_cell,
    line_cell,
    rows_of,
)
from envprof.summary.profiles import Function
from envprof.summary.run import Process

_MAX_CALLS = 3
_OPERATOR = (NAME, CALLS, SELF_CPU, Column.time("self_device"))


def _hang_threads(process: Process) -> Table:
    hang = process.live.hang if process.live else None
    rows = [
        (thread.name, place(thread.innermost), " > ".join(map(place, thread.chain[-_MAX_CALLS:])) or None)
        for thread in (hang.threads if hang else ())
    ]
    calls = Column.text("innermost", "innermost call"), Column.text("chain", "your calls")
    return Table("hang_threads", "Where its threads stand", (Column.text("thread"), *calls), rows)


def _operator_changes(process: Process) -> Table:
    """Compares the windows outside the schedule with the healthy one."""
    comparisons = process.live.comparisons if process.live else []
    figures = (NAME, *map(Column.time, ("before", "after", "change")))
    rows = [
        (*row, calls_cell(change.calls_before), calls_cell(change.calls_after))
        for each in comparisons
        for row, change in zip(rows_of(figures, each.operators, each.window), each.operators, strict=True)
    ]
    columns = (Column.text("window"), *figures, Column.count("calls_before"), Column.count("calls_after"))
    healthy = units.spans(comparisons[0].healthy_steps) if comparisons else ""
    return Table("operator_changes", f"Changes in a step, against steps {healthy}", columns, rows)


def _hotspots(process: Process) -> Table:
    figures = (SHARE, *map(Column.time, ("python", "operator", "backward", "device")))
    spots = process.hotspots or []
    rows = [
        (*row, line_cell(spot.location), spot.source)
        for row, spot in zip(rows_of(figures, spots), spots, strict=True)
    ]
    columns = (*figures, Column.text("location", "line"), Column.text("source"))
    return Table("hotspots", "Costly lines", columns, rows)


def _module_classes(process: Process) -> Table:
    kind = Column.text("kind", "class")
    return Table.of("module_classes", "Module classes", process.module_classes, SHARE, CALLS, kind)


def _wall(process: Process) -> Table:
    rows: list[Row] = []
    if wall := process.wall:
        rows = [(name, share * wall.total_us, share) for name, share in overview.wall_shares(process).items()]
        # The first row is the start-up, and its parts follow it.
        parts_us = overview.startup_parts_us(wall)
        rows[1:1] = [(f"start-up: {name}", us, us / wall.total_us) for name, us in parts_us.items()]
    return Table("wall", "Wall time", (NAME, Column.time("time"), SHARE), [row for row in rows if row[1]])


def _evaluation_title(process: Process) -> str:
    return process.evaluation.kind.capitalize() if process.evaluation else ""


def _evaluation(process: Process) -> Table:
    rows: list[Row] = []
    if found := process.evaluation:
        parts = [("phase", name, share) for name, share in found.phase_share.items() if share]
        parts += [("line", line_cell(line.location), line.share) for line in found.lines]
        rows = [(kind, name, share * found.total_us, share) for kind, name, share in parts]
    columns = (Column.text("kind"), NAME, Column.time("time"), SHARE)
    return Table("evaluation", f"{_evaluation_title(process)} by phase and line", columns, rows)


def _evaluation_operators(process: Process) -> Table:
    operators = process.evaluation.operators if process.evaluation else None
    title = f"{_evaluation_title(process)}: operators in a few calls"
    return Table.of("evaluation_operators", title, operators, *_OPERATOR)


def _segments(process: Process) -> Table:
    steps = Column("first_step", "first step", "id"), Column.count("count", "steps"), Column.time("median")
    model = Column.count("parameters"), Column.text("model")
    segments = process.segments or []
    return Table.of("segments", "Segments", segments if len(segments) > 1 else None, *steps, *model)


def _segment_operators(process: Process) -> Table:
    segments = process.segments or []
    rows = [row for each in segments for row in rows_of(_OPERATOR, each.operators, each.first_step)]
    columns = (Column("first_step", "segment from step", "id"), *_OPERATOR)
    return Table("segment_operators", "Operators of the costliest segments", columns, rows)


def _regions(process: Process) -> Table:
    """A phase has two shares: of the ordinary steps, as in the overview, and of all steps."""
    times = map(Column.time, ("mean", "median", "p95", "max", "total"))
    figures = (NAME, Column.text("kind"), CALLS, *times)
    regions, ordinary = process.regions or [], overview.phase_shares(process)
    rows = [
        (*row, ordinary.get(region.name) if region.kind == "phase" else None, region.share)
        for row, region in zip(rows_of(figures, regions), regions, strict=True)
    ]
    of_ordinary = Column("ordinary_share", "of ordinary steps", "share")
    of_all = Column("share", "of all steps" if process.steps.count else "share", "share")
    return Table("regions", "Phases and regions", (*figures, of_ordinary, of_all), rows)


def _place(function: Function) -> str:
    if function.file is None:
        return function.name
    return f"{function.name} ({os.path.basename(function.file)}:{function.line})"


def _functions(process: Process) -> Table:
    functions = process.profiles.functions if process.profiles else None
    rows = [(each.region, _place(each), each.calls, each.self_us, each.total_us) for each in functions or ()]
    # With the key total_us, the default sort would mix the regions and put enclosing functions first.
    total = Column.time("cumulative", "total")
    columns = (Column.text("region", "in"), NAME, CALLS, Column.time("self"), total)
    return Table("functions", "Python functions", columns, rows)


def _user_summary(process: Process) -> Table:
    text = process.profiles.user_summary if process.profiles else None
    rows = [(line,) for line in (text or "").expandtabs().splitlines()]
    name = str((process.options or {}).get("profiler", ""))
    return Table("user_summary", "Your profiler", (Column("text", name, "text"),), rows)


BUILDERS = (
    _hang_threads,
    _operator_changes,
    _hotspots,
    _module_classes,
    _wall,
    _evaluation,
    _evaluation_operators,
    _segments,
    _segment_operators,
    _regions,
    _functions,
    _user_summary,
)
