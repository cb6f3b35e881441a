"""A run as Markdown, short enough for a comment on a pull request."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import replace

from envprof import units
from envprof.messages import printable
from envprof.report import basis, findings, outline, overview
from envprof.report.markdown.blocks import bullets, code, folded, joined, prose, table
from envprof.report.table_model import Table
from envprof.report.tables import tables
from envprof.summary.findings import Finding
from envprof.summary.run import Process, Summary

MAX_BYTES = 65_000  # GitHub refuses a comment over 65,536 characters
_DEFAULT_ROWS = 20
_MAX_DETAILED = 4
_MAX_WINDOWS = 10


def render(summary: Summary, *, sort: str | None = None, rows: int | None = None) -> str:
    """`rows` is -1 for all, or None for as many as fit in a comment."""
    if rows is not None:
        return _render(summary, sort, rows)
    return outline.fitted(lambda most_rows: _render(summary, sort, most_rows), _DEFAULT_ROWS, MAX_BYTES)


def _render(summary: Summary, sort: str | None, rows: int) -> str:
    several = len(summary.processes) > 1
    blocks = [f"## envprof: {prose(outline.title(summary))}", *_verdict(summary)]
    if several:
        blocks += ["### Processes", table(_slowest_first(outline.processes_table(summary), rows))]
    for process in outline.detailed(summary, _MAX_DETAILED):
        if several:
            blocks += [f"### {prose(outline.short_label(process))}", prose(overview.headline(process))]
        blocks += _process(process, tables(process, sort=sort, rows=rows))
    return joined([*blocks, f"Run {code(summary.run_id)}" if summary.run_id else ""]) + "\n"


def _verdict(summary: Summary) -> Iterator[str]:
    yield from (f"**{prose(ending.text)}** {code(ending.id)}" for ending in outline.endings(summary))
    if summary.missing_ranks:
        missing = units.spans(summary.missing_ranks, most=50)
        yield f"**Missing ranks: {missing}.** No figure here includes them."
    yield prose(findings.all_clear(summary) or "")
    yield from (_finding(finding, summary) for finding in summary.findings[: outline.MAX_FINDINGS])
    if (more := len(summary.findings) - outline.MAX_FINDINGS) > 0:
        yield f"{more:,} more findings are in summary.json."
    yield prose(basis.of_findings(summary))
    for note in outline.notes(summary):
        whose = f"({prose(note.whose)})" if note.whose else ""
        yield " ".join(filter(None, [">", prose(note.text), whose, code(note.id)]))


def _finding(finding: Finding, summary: Summary) -> str:
    whose = findings.ranks_in_brackets(finding, summary)
    heading = f"**{finding.severity.capitalize()}:** {prose(finding.message)}{whose}"
    details = [code(findings.calls(finding)), prose(finding.advice)]
    if finding.fix:
        change = " ".join(map(code, finding.fix.change.splitlines()))
        details.append(f"{outline.fix_title(finding)}: {change}")
    details.append(f"{prose(findings.evidence(finding))} {code(finding.id)}")
    return joined([heading, bullets(detail.strip() for detail in details if detail)])


def _slowest_first(processes: Table, rows: int) -> Table:
    """Keeps the slowest processes. If all fit, they stay in the order of their ranks."""
    if not 0 <= rows < len(processes.rows):
        return processes
    keys = [column.key for column in processes.columns]
    every = processes.rows
    if "median_us" in keys:
        every = sorted(every, key=lambda row: float(row[keys.index("median_us")] or "inf"), reverse=True)
    return replace(processes, rows=every).limited(rows)


def _process(process: Process, its_tables: list[Table]) -> Iterator[str]:
    yield bullets(f"**{title}:** {prose(text)}" for title, text in outline.facts(process))
    if bases := basis.of_facts(process):
        items = (f"**{titles}:** {prose(text)}" for titles, text in bases)
        yield folded("What these figures are of", bullets(items))
    for each in its_tables:
        yield folded(html.escape(printable(each.title)), table(each))
    if listed := [f"{code(w.trace)} {outline.window_remark(w)}" for w in process.windows if w.trace]:
        if (more := len(listed) - _MAX_WINDOWS) > 0:
            listed[_MAX_WINDOWS:] = [f"{more:,} more"]
        hint = "For a timeline, drop one of these files from the run's folder on <https://ui.perfetto.dev>."
        yield folded("Traces", hint, bullets(listed))
    if absent := outline.not_recorded(process):
        yield folded("Not recorded", bullets(f'{what}: `"{key}": true`' for key, what in absent.items()))
    if groups := outline.settings(process):
        lines = (
            f"{title}: " + ", ".join(code(f"{name}={value}") for name, value in group.items())
            for title, group in groups.items()
        )
        yield folded("Options and versions", bullets(lines))
