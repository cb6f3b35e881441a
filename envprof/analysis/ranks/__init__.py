"""What each process puts in its summary for the rules that compare ranks."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.ranks import changes, hang, pace
from envprof.summary.live import Live


def add(evidence: Evidence) -> None:
    process, files = evidence.process, evidence.files
    live = Live(
        pace=pace.of_process(evidence),
        hang=hang.of_process(process, files),
        comparisons=changes.of_process(process, files),
    )
    process.live = None if live == Live() else live
