"""What each process puts in its summary for the rules that compare ranks."""

from __future__ import annotations

from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.ranks import changes, hang, pace
from envprof.summary.live import Live
from envprof.summary.run import Process


def add(process: Process, files: ProcessFiles) -> None:
    live = Live(
        pace=pace.of_process(process, files),
        hang=hang.of_process(process, files),
        comparisons=changes.of_process(process, files),
    )
    process.live = None if live == Live() else live
