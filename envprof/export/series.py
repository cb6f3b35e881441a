"""The points of a tracker's charts.

A point is one step at first, and later 1% of the steps so far. So a run of a billion steps has under 2,000.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envprof.analysis.steps import StepTable
from envprof.reader.follow import ProcessState
from envprof.report import metrics
from envprof.report.metrics import Metrics
from envprof.store import steps
from envprof.store.steps import Rows
from envprof.summary.run import Summary

_STEPS_PER_GROWTH = 100
_MEMORY = {"host": "rss", "device_allocated": "device_allocated", "device_reserved": "device_reserved"}


class Point(NamedTuple):
    step: int  # the last one that it stands for
    time_s: float  # since the epoch
    metrics: Metrics


def figures(rows: Rows, summary: Summary | None) -> Metrics:
    """`rows` are the steps to go by, and there is at least one."""
    found = {f"memory/{name}_bytes": int(rows[f"{column}_bytes"].max()) for name, column in _MEMORY.items()}
    found["steps"] = int(rows["last_index"].max()) + 1
    known = metrics.named({name: value for name, value in found.items() if value > 0})
    return metrics.of_steps(StepTable(rows, rows).statistics(None), summary) | known


class Series:
    def __init__(self) -> None:
        self._numbering, self._done_step = 0, -1

    def new_points(self, process: ProcessState, summary: Summary | None) -> list[Point]:
        """Those whose steps have all ended since the last call. They leave out what the report does."""
        numbering = int(process.recent["numbering"].max(initial=0))
        if numbering != self._numbering:
            self._numbering, self._done_step = numbering, -1
        if process.steps <= self._next_end():
            return []
        table = process.table(steps.read_after(process.folder.steps, numbering, self._done_step))
        rows = table.typical.compress(table.typical["flags"] & steps.FIRST == 0)
        points = []
        while (end := self._next_end()) < process.steps:
            first, after = np.searchsorted(rows["index"], [self._done_step, end], "right")
            if len(part := rows[first:after]):
                ended_ns = int(part["start_ns"][-1] + part["duration_ns"][-1])
                time_s = process.log.start.started_us / 1e6 + ended_ns / 1e9
                points.append(Point(end, time_s, figures(part, summary)))
            self._done_step = end
        return points

    def _next_end(self) -> int:
        return self._done_step + max(self._done_step // _STEPS_PER_GROWTH, 1)
