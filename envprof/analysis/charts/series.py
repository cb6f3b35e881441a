"""The step log as a fixed number of points, which keep the spikes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envprof.analysis.steps import PHASES, count
from envprof.store import steps
from envprof.store.steps import Rows
from envprof.summary.charts import MarkKind, Marks, MemoryKind, StepSeries

MAX_POINTS = 160
_NEIGHBOURS = 50
_SLOW_FACTOR = 3
_SLOW_EXCESS_NS = 2_000_000  # less than this is the scheduler's jitter
_MEMORY_COLUMNS: dict[MemoryKind, str] = {
    "host": "rss_bytes",
    "device_allocated": "device_allocated_bytes",
    "device_reserved": "device_reserved_bytes",
}


class _Pieces:
    """The rows, cut at the edges of the points. An aggregate's steps are spread evenly over its stretch."""

    def __init__(self, rows: Rows) -> None:
        self.first_step, self.last_step = int(rows["index"].min()), int(rows["last_index"].max())
        length = self.last_step - self.first_step + 1
        self.width = math.ceil(length / MAX_POINTS)
        self.points = math.ceil(length / self.width)
        start, end = rows["index"] - self.first_step, rows["last_index"] - self.first_step + 1
        first, last = start // self.width, (end - 1) // self.width
        cuts = last - first + 1
        row = self.row = np.repeat(np.arange(len(rows)), cuts)
        point = self.point = first[row] + np.arange(len(row)) - (np.cumsum(cuts) - cuts)[row]
        overlap = np.minimum(end[row], (point + 1) * self.width) - np.maximum(start[row], point * self.width)
        self.steps = overlap * (rows["count"] / (end - start))[row]
        # A joined row has a step at each end. If its steps are few, they must not be drawn at every point
        # between.
        self.present = (point == first[row]) | (point == last[row]) | (self.steps >= 1)

    def mean_us(self, each_ns: NDArray[Any]) -> list[float | None]:
        sums_ns = np.bincount(self.point, self.steps * each_ns[self.row], self.points).tolist()
        counts = np.bincount(self.point, self.steps, self.points).tolist()
        return [round(ns / n / 1000, 1) if n else None for ns, n in zip(sums_ns, counts, strict=True)]

    def highest(self, values: NDArray[Any]) -> list[int | None]:
        highest = np.full(self.points, steps.UNKNOWN, np.int64)
        np.maximum.at(highest, self.point[self.present], values[self.row[self.present]].astype(np.int64))
        return [None if value == steps.UNKNOWN else value for value in highest.tolist()]

    def points_with(self, chosen: NDArray[np.bool_]) -> list[int]:
        return np.flatnonzero(np.bincount(self.point[chosen[self.row] & self.present])).tolist()


def step_series(rows: Rows) -> StepSeries | None:
    if not len(rows):
        return None
    pieces = _Pieces(rows)
    each_ns = rows["duration_ns"] / rows["count"]
    phase_ns = {phase: np.maximum(rows[f"{phase}_ns"], 0) / rows["count"] for phase in PHASES}
    phase_ns["other"] = np.maximum(each_ns - sum(phase_ns.values()), 0)
    marked: dict[MarkKind, NDArray[np.bool_]] = {
        "slow": _slow(rows, each_ns, pieces),
        "recorded": rows["flags"] & (steps.RECORDED | steps.PROBED) != 0,
        "evaluation": rows["flags"] & steps.EVALUATION != 0,
    }
    return StepSeries(
        first_step=pieces.first_step,
        last_step=pieces.last_step,
        steps_per_point=pieces.width,
        mean_us=pieces.mean_us(each_ns),
        longest_us=[None if ns is None else round(ns / 1000, 1) for ns in pieces.highest(each_ns)],
        phase_mean_us={phase: pieces.mean_us(ns) for phase, ns in phase_ns.items() if ns.any()},
        marks={
            kind: Marks(steps=count(rows[chosen]), points=pieces.points_with(chosen))
            for kind, chosen in marked.items()
            if chosen.any()
        },
        memory_bytes={
            kind: pieces.highest(rows[column])
            for kind, column in _MEMORY_COLUMNS.items()
            if (rows[column] != steps.UNKNOWN).any()
        },
    )


def _slow(rows: Rows, each_ns: NDArray[Any], pieces: _Pieces) -> NDArray[np.bool_]:
    """Which rows are ordinary steps far above the median of their block of steps and the blocks beside it."""
    ordinary = rows["flags"] == 0
    block = pieces.point // math.ceil(_NEIGHBOURS / pieces.width)
    piece_ns = each_ns[pieces.row]
    order = np.flatnonzero(ordinary[pieces.row])
    order = order[np.lexsort((piece_ns[order], block[order]))]
    medians_ns = np.zeros(block.max() + 3)  # with an empty block at each end
    for members in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
        # A few steps left over at the end have no median of their own.
        if len(members) == len(order) > 0 or pieces.steps[members].sum() > 4:
            reached = np.cumsum(pieces.steps[members])
            median = members[np.searchsorted(reached, reached[-1] / 2)]
            medians_ns[block[median] + 1] = piece_ns[median]
    usual_ns = np.maximum.reduce([medians_ns[block + shift] for shift in range(3)])
    far = (usual_ns > 0) & (piece_ns > np.maximum(_SLOW_FACTOR * usual_ns, usual_ns + _SLOW_EXCESS_NS))
    slow = np.zeros(len(rows), np.bool_)
    slow[pieces.row[far]] = True
    slow[~ordinary] = False
    return slow
