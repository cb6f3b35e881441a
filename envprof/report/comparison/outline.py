"""What every format says about a comparison."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from envprof import units
from envprof.report.findings import place
from envprof.report.overview import WALL_NAMES
from envprof.report.table_model import NAME, Column, Table, calls_cell, rows_of
from envprof.summary.comparison import Comparison, Side

_DEFAULT_ROWS = 15
TITLES = {
    "gate": "Gate",
    "cause": "Cause",
    "ops": "Operators",
    "step": "Mean step",
    "total": "Whole run",
    "rate": "Throughput",
    "memory": "Memory",
}
REMARKS = {
    "phases": "Times leave out the wait for a core. The last column also allows for the machine's speed.",
    "operators": "Their own time, on the device if there is one.",
}
_SPENT = {"waiting": "waiting", "running": "computing", None: "time"}
_NOTABLE_MEMORY = _NOTABLE_PART = 0.05
_MAX_OPERATORS_NAMED = 3
_UNEXPLAINED = 0.03


def signed(change: float | None) -> str:
    return units.UNKNOWN if change is None else f"{round(change, 3) + 0:+.1%}"


def headline(found: Comparison) -> str:
    verdict, change = found.verdict.capitalize(), found.change
    if change is None:
        return f"{verdict}: no step time to compare"
    interval = f"{change.confidence:.0%} interval {signed(change.low)} to {signed(change.high)}"
    what = "time per sample" if found.per_sample else "step time"
    if found.base.evaluation_step_us or found.new.evaluation_step_us:
        what += " with evaluation"
    return f"{verdict}: {what} {signed(change.estimate)} ({interval})"


def facts(found: Comparison) -> list[tuple[str, str]]:
    """Returns the title and text of each fact, the most important first."""
    every = (
        ("gate", _gate(found)),
        ("cause", _cause(found)),
        ("ops", _operators(found)),
        ("step", _step(found)),
        ("total", _totals(found)),
        ("rate", _rates(found)),
        ("memory", _memory(found)),
    )
    return [(title, text) for title, text in every if text]


def _gate(found: Comparison) -> str:
    if found.limit is None:
        return ""
    limit = f"the limit of {found.limit * 100:g}%"
    if found.gate == "passed":
        return f"passed: within {limit}"
    if found.chance_above_limit is None:
        return f"undecided against {limit}"
    chance = "99% or more" if found.chance_above_limit > 0.99 else f"{found.chance_above_limit:.0%}"
    return f"{found.gate}: above {limit} with a chance of {chance}"


def _cause(found: Comparison) -> str:
    cause = found.cause
    if cause is None or not (cause.phases or cause.kind):
        return ""
    words = f"{'more' if found.verdict == 'slower' else 'less'} {_SPENT[cause.kind]}"
    if cause.phases:
        *first, last = cause.phases
        words += f" in {', '.join(first)} and {last}" if first else f" in {last}"
    if cause.in_stalls:
        words += ", in stalls rather than in every step"
    if cause.location:
        words += f", at {place(cause.location)}"
    if found.new.processes > 1 and found.new.rank is not None:
        words += f", on rank {found.new.rank}"
    return words


def _operators(found: Comparison) -> str:
    if not found.operators:
        return "" if found.operators is None else "the same operators, called as often"
    # Autograd's wrapper only repeats the name of the node inside it.
    telling = [each for each in found.operators if not each.name.startswith("autograd::engine::")]
    named = [f"{e.name} ({_kind(e.kind)})" for e in (telling or found.operators)[:_MAX_OPERATORS_NAMED]]
    more = len(found.operators) - len(named)
    return ", ".join(named) + (f" and {more:,} more" if more else "")


def _kind(kind: str) -> str:
    return kind.replace("-", " ").replace("flops", "FLOPs")


def _step(found: Comparison) -> str:
    if found.change is None or found.measured_change is None:
        return ""
    times = " -> ".join(
        units.duration(side.mean_step_us)
        + (f" + {units.duration(side.evaluation_step_us)} evaluation" if side.evaluation_step_us else "")
        for side in (found.base, found.new)
    )
    text = f"{times} as measured ({signed(found.measured_change)}{' per sample' if found.per_sample else ''})"
    if abs(found.measured_change - found.change.estimate) > _UNEXPLAINED:
        text += "; the estimate leaves out what the machine's speed and load explain"
    return text


def _totals(found: Comparison) -> str:
    base, new = found.base, found.new
    if not base.total_us or not new.total_us:
        return ""
    text = f"{units.duration(base.total_us)} -> {units.duration(new.total_us)}"
    if base.wall_us and new.wall_us:
        gaps_us = {name: abs(new.wall_us.get(name, 0) - us) for name, us in base.wall_us.items()}
        if gaps_us[part := max(gaps_us, key=gaps_us.__getitem__)] > _NOTABLE_PART * base.total_us:
            times = (units.duration(side.get(part)) for side in (base.wall_us, new.wall_us))
            text += f" ({WALL_NAMES.get(part, part)} {' -> '.join(times)})"
    return text


def _rates(found: Comparison) -> str:
    pairs = {
        unit: [getattr(side, f"{unit}_per_s") for side in (found.base, found.new)]
        for unit in ("samples", "tokens")
    }
    return ", ".join(
        f"{' -> '.join(map(units.rate, pair))} {unit}/s" for unit, pair in pairs.items() if all(pair)
    )


def _memory(found: Comparison) -> str:
    base, new = found.base, found.new
    parts = []
    for name, before, after in (
        ("peak", base.peak_memory_bytes, new.peak_memory_bytes),
        ("device peak", base.peak_device_memory_bytes, new.peak_device_memory_bytes),
    ):
        if before and after:
            change = f" ({signed(after / before - 1)})" if abs(after / before - 1) > _NOTABLE_MEMORY else ""
            parts.append(f"{name} {units.size(before)} -> {units.size(after)}{change}")
    return ", ".join(parts)


def describe(side: Side) -> str:
    parts = [units.counted(side.runs, "run"), units.counted(side.steps, "step")]
    if side.processes > 1:
        whose = "the slowest" if side.rank is None else f"rank {side.rank}"
        parts.append(f"{whose} of {side.processes:,} processes")
    return ", ".join(parts)


def tables(found: Comparison, rows: int | None) -> list[Table]:
    """Returns the tables that have rows. `rows` is -1 for all."""
    rows = _DEFAULT_ROWS if rows is None else rows
    every = [_phases(found), _lines(found).limited(rows), _operator_table(found).limited(rows), _sides(found)]
    return [table for table in every if table.rows or table.omitted_rows]


_TIMES = (Column.time("base"), Column.time("new"))


def _phases(found: Comparison) -> Table:
    columns = (
        Column.text("name", "phase"),
        *_TIMES,
        Column("base_share", "base share", "share"),
        Column("new_share", "new share", "share"),
        Column("change", "adds to the step", "share"),
    )
    rows = [
        (each.name, each.base_us, each.new_us, each.base_share, each.new_share, round(each.change, 3) + 0)
        for each in found.phases
    ]
    return Table("phases", "Phases of a step", columns, rows)


def _lines(found: Comparison) -> Table:
    columns = (Column.text("phase"), Column.text("location", "line"), *_TIMES)
    rows = [(each.phase, place(each.location), each.base_us, each.new_us) for each in found.lines]
    return Table("lines", "Source lines, in a step", columns, rows)


def _operator_table(found: Comparison) -> Table:
    changes = found.operators or []
    figures: tuple[Column, ...] = _TIMES
    if any(each.base_flops or each.new_flops for each in changes):
        figures += (Column("base_flops", "base FLOPs", "flops"), Column("new_flops", "new FLOPs", "flops"))
    rows = [
        (_kind(each.kind), each.name, calls_cell(each.base_calls), calls_cell(each.new_calls), *row)
        for each, row in zip(changes, rows_of(figures, changes), strict=True)
    ]
    calls = Column.count("base_calls"), Column.count("new_calls")
    title = "Operators, in a recorded step" if found.new.calls_per_step else "Operators, in all"
    return Table("operators", title, (Column.text("kind", "change"), NAME, *calls, *figures), rows)


def _sides(found: Comparison) -> Table:
    figures: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
        ("mean step", "mean_step_us", units.duration),
        ("median step", "median_step_us", units.duration),
        ("CPU time in a step", "cpu_step_us", units.duration),
        ("waiting in a step", "waiting_step_us", units.duration),
        ("core held by other programs", "queued_share", units.percent),
        ("operator calls in a step", "calls_per_step", units.amount),
        ("FLOPs in a step", "flops_per_step", units.amount),
        ("peak memory", "peak_memory_bytes", units.size),
        ("peak device memory", "peak_device_memory_bytes", units.size),
    )
    rows = []
    for title, name, worded in figures:
        values = getattr(found.base, name), getattr(found.new, name)
        if values != (None, None):
            rows.append((title, *map(worded, values)))
    columns = (Column.text("name", "figure"), Column("base", "base", "id"), Column("new", "new", "id"))
    return Table("sides", "As measured", columns, rows)
