"""The tables of a hang, and of the operators that changed in a window outside the schedule."""

from __future__ import annotations

from collections.abc import Callable

from envprof import units
from envprof.report.findings import place
from envprof.report.table_model import NAME, Cell, Column, Table
from envprof.summary.live import Live
from envprof.summary.run import Process

_MAX_CALLS = 3


def _threads(process: Process) -> Table:
    hang = (process.live or Live()).hang
    rows: list[tuple[Cell, ...]] = [
        (thread.name, place(thread.innermost), " > ".join(map(place, thread.chain[-_MAX_CALLS:])) or None)
        for thread in (hang.threads if hang else ())
    ]
    columns = (
        Column("thread", "thread", "text"),
        Column("innermost", "innermost call", "text"),
        Column("chain", "your calls", "text"),
    )
    return Table("hang_threads", "Where its threads stand", columns, rows)


def _calls(mean: float | None) -> Cell:
    return int(mean) if mean is not None and mean % 1 == 0 else mean


def _changes(process: Process) -> Table:
    comparisons = (process.live or Live()).comparisons
    rows: list[tuple[Cell, ...]] = [
        (
            found.window,
            c.name,
            c.before_us,
            c.after_us,
            c.change_us,
            *map(_calls, (c.calls_before, c.calls_after)),
        )
        for found in comparisons
        for c in found.operators
    ]
    columns = (
        Column("window", "window", "text"),
        NAME,
        *(Column(f"{key}_us", key, "us") for key in ("before", "after", "change")),
        *(Column(f"calls_{key}", f"calls {key}", "count") for key in ("before", "after")),
    )
    healthy = units.spans(comparisons[0].healthy_steps) if comparisons else ""
    return Table("operator_changes", f"Changes in a step, against steps {healthy}", columns, rows)


BUILDERS: tuple[Callable[[Process], Table], ...] = (_threads, _changes)
