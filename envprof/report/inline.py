"""A summary as a piece of HTML for a notebook's cell. It has no script, and takes the notebook's colours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from markupsafe import Markup

from envprof import units
from envprof.messages import printable
from envprof.report import digest, findings, outline, overview
from envprof.summary.findings import Finding
from envprof.summary.run import Summary

_MAX_FINDINGS = 8
_COLOURS = {"critical": "#d93025", "warning": "#e8930c", "info": "#888888"}
_CELL = Markup('<td style="text-align:left;vertical-align:top;padding:1px 12px 1px 0">{}</td>')


def render(summary: Summary, saved: str | None = None) -> str:
    """`saved` is the path of the full page."""
    # The classes keep MathJax from reading the job's dollar signs as formulas.
    frame = Markup('<div class="envprof tex2jax_ignore mathjax_ignore">{}</div>')
    return str(frame.format(Markup("\n").join(_blocks(summary, saved))))


def _blocks(summary: Summary, saved: str | None) -> Iterator[Markup]:
    yield _tag("p", _tag("b", f"envprof: {outline.title(summary)}"))
    if verdict := findings.all_clear(summary):
        yield _tag("p", verdict)
    yield from (_finding(finding, summary) for finding in summary.findings[:_MAX_FINDINGS])
    if (more := len(summary.findings) - _MAX_FINDINGS) > 0:
        yield _tag("p", f"{more:,} more findings are in the full report.")
    if spots := digest.hotspots(summary):
        yield _table(
            (units.percent(spot.share), findings.place(spot.location), _tag("code", spot.source or ""))
            for spot in spots
        )
    facts = [fact for fact in outline.facts(overview.lead(summary)) if fact[0] not in ("lines", "cost")]
    facts += [("note", note) for note in digest.notes(summary)]
    facts += [("saved", _tag("code", saved))] if saved else []
    yield _table((_tag("b", title), text) for title, text in facts)


def _finding(finding: Finding, summary: Summary) -> Markup:
    whose = findings.ranks_in_brackets(finding, summary)
    lines = [_tag("b", f"{finding.severity.capitalize()}: {finding.message}{whose}")]
    if finding.location:
        source = digest.source_at(finding.location, summary, finding.rank)
        lines.append(_tag("code", findings.calls(finding) + (f": {source}" if source else "")))
    lines.append(_text(finding.advice))
    if fix := finding.fix:
        title = "Fix, which may change results: " if fix.changes_results else "Fix: "
        lines.append(title + Markup("<br>").join(_tag("code", line) for line in fix.change.splitlines()))
    frame = Markup('<div style="border-left:3px solid {};padding-left:8px;margin:8px 0">{}</div>')
    return frame.format(_COLOURS[finding.severity], Markup("<br>").join(lines))


def _table(rows: Iterable[Iterable[str]]) -> Markup:
    lines = (_tag("tr", Markup().join(_CELL.format(_text(cell)) for cell in row)) for row in rows)
    return Markup('<table style="margin:8px 0">{}</table>').format(Markup().join(lines))


def _tag(name: str, content: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(name, _text(content))


def _text(content: str) -> Markup:
    return content if isinstance(content, Markup) else Markup.escape(printable(content))
