"""The excerpts of the user's source, with each line's cost and findings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from envprof import units
from envprof.report import outline
from envprof.summary.charts import SourceFile
from envprof.summary.findings import Finding
from envprof.summary.run import Process, Summary
from envprof.summary.work import Hotspot

_TIMES = {"Python": "python_us", "operators": "operator_us", "backward": "backward_us", "device": "device_us"}
_SHADES = (0.01, 0.05, 0.15, 0.3)  # shares of the time


class Line(NamedTuple):
    number: int
    text: str
    follows_gap: bool
    share: float
    shade: int
    times: str
    findings: list[tuple[int, Finding]]  # with their positions on the page


class Listing(NamedTuple):
    source: SourceFile
    share: float
    lines: list[Line]


def listings(summary: Summary, process: Process) -> list[Listing]:
    spots: dict[tuple[str, int], list[Hotspot]] = defaultdict(list)  # a comprehension shares its line
    for spot in process.hotspots or ():
        spots[spot.location.file, spot.location.line].append(spot)
    found: dict[tuple[str, int], list[tuple[int, Finding]]] = defaultdict(list)
    for position, finding in enumerate(summary.findings[: outline.MAX_FINDINGS]):
        if finding.location and process.rank in (finding.rank, *finding.other_ranks):
            found[finding.location.file, finding.location.line].append((position, finding))
    files = []
    for source in process.charts.source if process.charts else ():
        lines = [
            _line(source, number, spots[source.file, number], found[source.file, number])
            for number in sorted(source.lines)
        ]
        files.append(Listing(source, sum(line.share for line in lines), lines))
    return files


def _line(
    source: SourceFile, number: int, spots: Sequence[Hotspot], found: list[tuple[int, Finding]]
) -> Line:
    share = sum(spot.share for spot in spots)
    times_us = {title: sum(getattr(spot, key) or 0 for spot in spots) for title, key in _TIMES.items()}
    return Line(
        number=number,
        text=source.lines[number],
        follows_gap=number > 1 and number - 1 not in source.lines,
        share=share,
        shade=sum(share >= least for least in _SHADES),
        times=", ".join(f"{title} {units.duration(us)}" for title, us in times_us.items() if us),
        findings=found,
    )
