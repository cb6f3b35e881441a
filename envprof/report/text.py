"""The plain-text report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from envprof import units
from envprof.messages import Message, printable
from envprof.report import basis, findings, outline, overview
from envprof.report.names import shortened
from envprof.report.table_model import Cell, Table, Unit
from envprof.report.tables import tables
from envprof.summary.run import Process, Summary

_MAX_NAME_CHARS = 72
_MAX_WINDOWS = 10
_FORMATS: dict[str, Callable[[Any], str]] = {
    "us": units.duration,
    "bytes": units.size,
    "flops": units.amount,
    "share": "{:.1%}".format,
    "count": "{:,}".format,
}


def render(summary: Summary, *, sort: str | None = None, rows: int | None = None) -> str:
    """`rows` is -1 for all, or None for the run's `row_limit`."""
    lines = [f"envprof: run {summary.run_id}" if summary.run_id else "envprof: traces"]
    if summary.missing_ranks:
        lines.append(f"missing ranks {units.spans(summary.missing_ranks, most=50)}")
    lines += _notes(message for message in summary.messages if message.id in outline.ENDINGS)
    if verdict := findings.all_clear(summary):
        lines.append(verdict)
    for finding in summary.findings:
        lines += findings.lines(finding, summary, with_evidence=True)
        if fix := finding.fix:
            lines.append(f"    {outline.fix_title(finding)}:")
            lines += [f"        {line}" for line in fix.change.splitlines()]
    if text := basis.of_findings(summary):
        lines.append(f"basis   {text}")
    lines += _notes(message for message in summary.messages if message.id not in outline.ENDINGS)
    is_large = any(message.id == "tables-trimmed" for message in summary.messages)
    for process in summary.processes:
        is_trimmed = is_large and process.charts is None and process.operators is None
        lines += ["", *_process(process, with_basis=not is_trimmed)]
        for table in () if is_trimmed else tables(process, sort=sort, rows=rows):
            lines += ["", *render_table(table)]
    return "".join(printable(line).rstrip() + "\n" for line in lines)


def cell_text(cell: Cell, unit: Unit) -> str:
    return units.UNKNOWN if cell is None else _FORMATS.get(unit, str)(cell)


def render_table(table: Table) -> list[str]:
    """Text columns go last, so that a long name does not push the numbers off the screen."""
    order = sorted(range(len(table.columns)), key=lambda index: table.columns[index].unit == "text")
    columns = []
    for index in order:
        column = table.columns[index]
        texts = [column.title, *(printable(cell_text(row[index], column.unit)) for row in table.rows)]
        if index != order[-1]:
            short = shortened(texts, _MAX_NAME_CHARS)
            texts = [short[text] for text in texts]
        width = max(map(len, texts))
        columns.append([text.ljust(width) if column.unit == "text" else text.rjust(width) for text in texts])
    lines = [table.title, *("  " + "  ".join(row) for row in zip(*columns, strict=True))]
    if table.omitted_rows:
        lines.append(f"  ... {table.omitted_rows:,} more (--rows -1 shows all)")
    if table.basis:
        lines.append(f"  basis: {table.basis}")
    return lines


def _notes(messages: Iterable[Message]) -> list[str]:
    return [f"note    {message.with_id()}" for message in messages]


def _process(process: Process, *, with_basis: bool) -> list[str]:
    lines = [f"== {overview.label(process)}", overview.headline(process)]
    lines += overview.fact_lines(overview.facts(process))
    if with_basis and (bases := basis.of_facts(process)):
        lines += overview.fact_lines([("basis", "\n".join(f"{titles}: {text}" for titles, text in bases))])
    windows = [window for window in process.windows if window.trace]
    for window in windows[:_MAX_WINDOWS]:
        remark = outline.window_remark(window)
        lines.append(f"trace   {window.trace}  ({remark})" if remark else f"trace   {window.trace}")
    if (more := len(windows) - _MAX_WINDOWS) > 0:
        lines.append(f"trace   ... {more:,} more")
    return lines + _notes(process.messages)
