"""What the page and the Markdown report both hold, and how they stay within a size."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from envprof import units
from envprof.report import overview
from envprof.report.table_model import Column, Table
from envprof.summary.findings import Finding
from envprof.summary.run import PhaseShare, Process, Summary, Window

MAX_FINDINGS = 30
ENDINGS = ("rank-failed", "rank-terminated", "rank-killed")  # messages that go before the findings
_MAX_NOTES = 30
_PHASES = PhaseShare.__struct_fields__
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
    """Picks each rank's process in the latest attempt. Helpers can share a rank, but take fewer steps."""
    ordered = sorted(summary.processes, key=lambda process: (process.attempt or 0, process.steps.count))
    return {process.rank: process for process in ordered if process.rank is not None}


def detailed(summary: Summary, most: int, notable: Iterable[int] = ()) -> list[Process]:
    """Picks up to `most` processes to show in full, the most important first.

    The order is: the rank of the first problem, the lead, the ranks of the other findings, the processes that
    did not finish, and the `notable` ranks. The others are shown only if all of them fit.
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
    """Returns the run's id, or else the name of the trace file or of the traces' folder."""
    paths = [process.path for process in summary.processes if process.path]
    if summary.run_id or not paths:
        return summary.run_id or "traces"
    return os.path.basename(os.path.commonpath(list(map(os.path.abspath, paths)))) or "traces"


def title(summary: Summary) -> str:
    lead, count = overview.lead(summary), len(summary.processes)
    if not summary.run_id:
        traces = f", {count:,} traces" if count > 1 else ""
        return f"{name(summary)}{traces}, {overview.headline(lead)}"
    processes = f", {count:,} processes" if count > 1 else ""
    return overview.headline(lead, summary.throughput) + processes


def facts(process: Process) -> list[tuple[str, str]]:
    """Returns the overview's facts with punctuation for the spacing, which HTML and Markdown collapse."""
    return [(title, _punctuated(title, text)) for title, text in overview.facts(process)]


def _punctuated(title: str, text: str) -> str:
    if title == "lines":
        return "; ".join(map(str.strip, text.split("\n")))
    return text.replace("  (", " (").replace("  ", ", ")


def fix_title(finding: Finding) -> str:
    remarks = [f"predicted {finding.speedup:.2f}x faster"] if finding.speedup else []
    if finding.fix:
        remarks.append("changes the results" if finding.fix.changes_results else "keeps the results")
    return f"Fix ({', '.join(remarks)})" if remarks else "Fix"


def short_label(process: Process) -> str:
    if process.rank is None:
        return f"pid {process.pid}" if process.pid else (process.path or "").rpartition("/")[2]
    return f"rank {process.rank}" + (f", attempt {process.attempt}" if process.attempt else "")


def processes_table(summary: Summary) -> Table:
    columns = (
        Column("rank", "rank", "id"),
        Column.text("status"),
        Column.count("count", "steps"),
        Column.time("median"),
        Column.time("p95"),
        *(Column(phase, phase, "share") for phase in _PHASES),
        Column.size("peak_memory", "memory"),
        Column("attempt", "attempt", "id"),
        Column.text("path"),
    )
    rows = [
        (
            *(each.rank, each.status, each.steps.count, each.steps.median_us, each.steps.p95_us),
            *map(overview.phase_shares(each).get, _PHASES),
            *(each.peak_memory_bytes, each.attempt or None, each.path),
        )
        for each in summary.processes
    ]
    steps = "ordinary steps" if summary.run_id else "recorded steps"
    basis = f"Times and shares are of each process's {steps}. A phase includes its waits for other ranks"
    return Table("processes", "Processes", columns, rows, basis=basis).without_empty_columns()


def endings(summary: Summary) -> list[Note]:
    return [Note(m.id, m.text[:1].upper() + m.text[1:], "") for m in summary.messages if m.id in ENDINGS]


def notes(summary: Summary) -> list[Note]:
    """Lists the messages other than the endings. Each appears once, however many processes gave it."""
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
    """Maps each option that was off to what it would have added."""
    optional = _OPTIONAL | (_OPTIONAL_WITH_RANKS if (process.world_size or 0) > 1 else {})
    return {option: what for option, what in optional.items() if (process.options or {}).get(option) is False}


def settings(process: Process) -> dict[str, dict[str, str]]:
    """Returns the options, versions and hardware as text, each under its heading."""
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
    parts = [
        units.numbered("step", window.steps) if window.steps else None,
        None if window.complete else "cut short",
        "in the tables" if window.in_tables else None,
    ]
    return ", ".join(filter(None, parts))


def fitted(render: Callable[[int], str], rows: int, most_bytes: int) -> str:
    """Renders with `rows` rows in each table, and then with fewer until the text fits."""
    while (size_bytes := len((text := render(rows)).encode())) > most_bytes and rows > 1:
        rows = max(min(rows // 2, rows * most_bytes // size_bytes), 1)
    return text
