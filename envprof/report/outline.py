"""What the page and the Markdown report both hold, and how they stay within a size."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import asdict

from envprof import units
from envprof.report import overview
from envprof.report.tables import Cell, Column, Table
from envprof.summary.findings import Finding
from envprof.summary.run import PhaseShare, Process, Summary, Window

PHASES = PhaseShare.__struct_fields__
MAX_DETAILED = 4
MAX_FINDINGS = 30
ENDINGS = ("rank-failed", "rank-terminated", "rank-killed")  # messages that go before the findings
_MAX_NOTES = 30
_OPTIONAL = {
    "op_time": "Operators and kernels",
    "with_modules": "Time per module",
    "record_shapes": "Operators by input shape",
    "with_stack": "Operators by source line",
    "with_flops": "FLOPs per operator",
    "profile_memory": "Tensor memory",
    "data_process": "Data loaders",
}
_OPTIONAL_WITH_RANKS = {"profile_communication": "Collectives", "parallel_strategy": "Parallel strategy"}


@dataclass(frozen=True)
class Note:
    id: str
    text: str
    whose: str  # empty if it is the whole run's


def by_rank(summary: Summary) -> dict[int, Process]:
    """Of the latest attempt. A rank's helpers may bear its number too, but they take fewer steps."""
    ordered = sorted(summary.processes, key=lambda process: (process.attempt or 0, process.steps.count))
    return {process.rank: process for process in ordered if process.rank is not None}


def detailed(summary: Summary, most: int = MAX_DETAILED, notable: Iterable[int] = ()) -> list[Process]:
    """The processes to show in full, the most important first. All, if they are few.

    They are the rank of the first problem, the lead, the ranks of the other findings, the processes that did
    not finish, and the `notable` ranks.
    """
    latest = by_rank(summary)
    named = [(f, latest[f.rank]) for f in summary.findings if f.rank is not None and f.rank in latest]
    wanted = [
        *(process for finding, process in named[:1] if finding.severity != "info"),
        overview.lead(summary),
        *(process for _, process in named),
        *(process for process in summary.processes if process.status not in ("finished", "running")),
        *(latest[rank] for rank in notable),
        *(summary.processes if len(summary.processes) <= most else ()),
    ]
    return list({id(process): process for process in wanted}.values())[:most]


def name(summary: Summary) -> str:
    """The run's id, or the name of the trace file, or that of the folder of several."""
    paths = [process.path for process in summary.processes if process.path]
    if summary.run_id or not paths:
        return summary.run_id or "traces"
    return os.path.basename(os.path.commonpath(list(map(os.path.abspath, paths)))) or "traces"


def title(summary: Summary) -> str:
    lead, count = overview.lead(summary), len(summary.processes)
    if not summary.run_id:
        return f"{name(summary)}, " + f"{count:,} traces, " * (count > 1) + overview.headline(lead)
    return overview.headline(lead, summary.throughput) + f", {count:,} processes" * (count > 1)


def facts(process: Process) -> list[tuple[str, str]]:
    """The overview's facts, for formats that would close up its double spaces."""
    return [
        (
            name,
            "; ".join(map(str.strip, text.split("\n")))
            if name == "lines"
            else text.replace("  (", " (").replace("  ", ", "),
        )
        for name, text in overview.facts(process)
    ]


def fix_title(finding: Finding) -> str:
    """What stands before the change that a finding proposes."""
    remarks = [f"predicted {finding.speedup:.2f}x faster"] if finding.speedup else []
    if finding.fix:
        remarks.append("changes the results" if finding.fix.changes_results else "keeps the results")
    return f"Fix ({', '.join(remarks)})" if remarks else "Fix"


def short_label(process: Process) -> str:
    if process.rank is None:
        return f"pid {process.pid}" if process.pid else (process.path or "").rpartition("/")[2]
    return f"rank {process.rank}" + (f", attempt {process.attempt}" if process.attempt else "")


def phase_shares(process: Process) -> dict[str, float]:
    shares = asdict(process.steps.phase_share) if process.steps.phase_share else {}
    return {phase: share for phase, share in shares.items() if share is not None}


def processes_table(summary: Summary) -> Table:
    columns = (
        Column("rank", "rank", "id"),
        Column("status", "status", "text"),
        Column("count", "steps", "count"),
        Column("median_us", "median", "us"),
        Column("p95_us", "p95", "us"),
        *(Column(phase, phase, "share") for phase in PHASES),
        Column("peak_memory_bytes", "memory", "bytes"),
        Column("attempt", "attempt", "id"),
        Column("path", "path", "text"),
    )
    rows: list[tuple[Cell, ...]] = [
        (
            *(each.rank, each.status, each.steps.count, each.steps.median_us, each.steps.p95_us),
            *map(phase_shares(each).get, PHASES),
            *(each.peak_memory_bytes, each.attempt or None, each.path),
        )
        for each in summary.processes
    ]
    used = [index for index in range(len(columns)) if any(row[index] is not None for row in rows)]
    rows = [tuple(row[index] for index in used) for row in rows]
    steps = "ordinary steps" if summary.run_id else "recorded steps"
    basis = f"Times and shares are of each process's {steps}. A phase includes its waits for other ranks"
    return Table("processes", "Processes", tuple(columns[index] for index in used), rows, basis=basis)


def endings(summary: Summary) -> list[Note]:
    return [Note(m.id, m.text[:1].upper() + m.text[1:], "") for m in summary.messages if m.id in ENDINGS]


def notes(summary: Summary) -> list[Note]:
    """Each of the other messages once, however many processes gave it."""
    givers: dict[tuple[str, str], list[Process]] = {
        (m.id, m.text): [] for m in summary.messages if m.id not in ENDINGS
    }
    for process in summary.processes:
        for message in process.messages:
            givers.setdefault((message.id, message.text), []).append(process)
    found = [Note(*key, _whose(processes, summary)) for key, processes in givers.items()]
    if (more := len(found) - _MAX_NOTES) > 0:
        found[_MAX_NOTES:] = [Note("", f"{more:,} more are in summary.json.", "")]
    return found


def _whose(processes: list[Process], summary: Summary) -> str:
    if len(processes) in (0, len(summary.processes)):
        return ""
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(ranks) > 1:
        return f"ranks {units.spans(ranks)}"
    return short_label(processes[0]) if len(processes) == 1 else f"{len(processes):,} processes"


def not_recorded(process: Process) -> dict[str, str]:
    """Each option that was off, with what it would have added."""
    optional = _OPTIONAL | (_OPTIONAL_WITH_RANKS if (process.world_size or 0) > 1 else {})
    return {option: what for option, what in optional.items() if (process.options or {}).get(option) is False}


def settings(process: Process) -> dict[str, dict[str, str]]:
    """Titled groups of names and values."""
    groups = {"Options": process.options, "Versions": process.versions, "Hardware": process.hardware}
    return {
        heading: {name: _setting(name, value) for name, value in group.items() if value is not None}
        for heading, group in groups.items()
        if group
    }


def _setting(name: str, value: object) -> str:
    if name.endswith("_bytes") and isinstance(value, int):
        return units.size(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def window_remark(window: Window) -> str:
    steps = [f"step{'s' * (len(window.steps) > 1)} {units.spans(window.steps)}"] * bool(window.steps)
    return ", ".join(steps + ["cut short"] * (not window.complete) + ["in the tables"] * window.in_tables)


def fitted(render: Callable[[int], str], rows: int, most_bytes: int) -> str:
    """What `render` gives for `rows` rows a table, or for as many fewer as it takes to fit."""
    while (size_bytes := len((text := render(rows)).encode())) > most_bytes and rows > 1:
        rows = max(min(rows // 2, rows * most_bytes // size_bytes), 1)
    return text
