"""`envprof report --brief`: the findings, their fixes and the costly lines, in under 60 lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from envprof import units
from envprof.messages import printable
from envprof.report import findings, outline, overview
from envprof.report.markdown.blocks import code, prose
from envprof.summary.findings import Finding, Location
from envprof.summary.run import Summary
from envprof.summary.work import Hotspot

MAX_LINES = 59
_MAX_NOTES = 4
_MAX_HOTSPOTS = 8
_MIN_HOTSPOT_SHARE = 0.01
_MAX_FIX_LINES = 6
_FACTS = ("wall", "step", "time", "top ops", "device", "memory")


@dataclass(frozen=True)
class _Style:
    """How a format writes each kind of thing."""

    title: str
    heading: str
    item: str
    detail: str
    prose: Callable[[str], str]
    code: Callable[[str], str]


_TEXT = _Style("", "", "", "    ", printable, printable)
_MARKDOWN = _Style("## ", "### ", "- ", "  - ", prose, code)


def text(summary: Summary) -> str:
    return _render(summary, _TEXT)


def markdown(summary: Summary) -> str:
    return _render(summary, _MARKDOWN)


def notes(summary: Summary) -> list[str]:
    """Lists what is missing or was cut short. Ranks that died come first."""
    found = [f"{ending.text} [{ending.id}]" for ending in outline.endings(summary)]
    if summary.missing_ranks:
        found.append(f"Missing ranks: {units.spans(summary.missing_ranks)}. No figure includes them.")
    found += [f"{note.text} [{note.id}]" for note in outline.notes(summary)]
    if (more := len(found) - _MAX_NOTES) > 0:
        found[_MAX_NOTES:] = [f"{more:,} more notes are in the full report."]
    return found


def hotspots(summary: Summary) -> list[Hotspot]:
    found = overview.lead(summary).hotspots or []
    return [spot for spot in found[:_MAX_HOTSPOTS] if spot.share >= _MIN_HOTSPOT_SHARE]


def source_at(location: Location, summary: Summary, rank: int | None) -> str | None:
    """Finds a line's text among the costly lines of `rank`, or else among those of the other ranks."""
    processes = sorted(summary.processes, key=lambda process: process.rank != rank)
    spots = (spot for process in processes for spot in process.hotspots or ())
    wanted = (location.file, location.line)
    return next((s.source for s in spots if s.source and (s.location.file, s.location.line) == wanted), None)


def _render(summary: Summary, style: _Style) -> str:
    head = [f"{style.title}envprof: {style.prose(outline.title(summary))}"]
    head += [f"{style.item}{style.prose(note)}" for note in notes(summary)]
    head += ["", f"{style.heading}Findings"]
    if verdict := findings.all_clear(summary):
        head.append(style.item + style.prose(verdict))
    rest = list(_costs(summary, style))
    for number, finding in enumerate(summary.findings):
        lines, left = list(_finding(finding, summary, style)), len(summary.findings) - number
        if len(head) + len(lines) + (left > 1) + len(rest) > MAX_LINES:
            head.append(f"{style.item}{left:,} more in the full report")
            break
        head += lines
    return "".join(line.rstrip() + "\n" for line in head + rest)


def _finding(finding: Finding, summary: Summary, style: _Style) -> Iterator[str]:
    heading = f"{finding.severity}: {finding.message}{findings.ranks_in_brackets(finding, summary)}"
    yield f"{style.item}{style.prose(heading)} {style.code(f'[{finding.id}]')}"
    if finding.location:
        source = source_at(finding.location, summary, finding.rank)
        yield f"{style.detail}at {_line(finding.location, source, style)}"
    if finding.advice:
        yield style.detail + style.prose(finding.advice)
    if fix := finding.fix:
        remarks = [f"about {finding.speedup:.2f}x faster"] if finding.speedup else []
        remarks.append("may change results" if fix.changes_results else "same results")
        first, *others = fix.change.splitlines() or [""]
        yield f"{style.detail}fix ({', '.join(remarks)}): {style.code(first)}"
        shown = others if len(others) < _MAX_FIX_LINES else [*others[: _MAX_FIX_LINES - 2], "..."]
        yield from (f"  {style.detail}{style.code(line)}" for line in shown if line.strip())


def _line(location: Location, source: str | None, style: _Style) -> str:
    """Gives the whole path, so that an editor or a program can open it."""
    place = style.code(f"{location.file}:{location.line}")
    return f"{place}: {style.code(source)}" if source else place


def _costs(summary: Summary, style: _Style) -> Iterator[str]:
    process = overview.lead(summary)
    whose = f" ({style.prose(outline.short_label(process))})" if len(summary.processes) > 1 else ""
    if spots := hotspots(summary):
        yield from ("", f"{style.heading}Costly lines{whose}")
        for spot in spots:
            yield f"{style.item}{units.percent(spot.share)} {_line(spot.location, spot.source, style)}"
    if facts := [(title, fact) for title, fact in outline.facts(process) if title in _FACTS]:
        yield from ("", f"{style.heading}Figures{whose}")
        yield from (f"{style.item}{title}: {style.prose(fact)}" for title, fact in facts)
