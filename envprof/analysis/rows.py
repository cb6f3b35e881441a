"""Arithmetic on rows of the step log. A row stands for `count` steps."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from envprof.analysis.steps import PHASES, count
from envprof.store.steps import Rows

Floats = NDArray[np.float64]

ALL_PHASES = (*PHASES, "other")


def summed(rows: Rows, *columns: str) -> Floats:
    """For each row, the time in these columns or phases together."""
    return sum(
        (np.maximum(_column(rows, name), 0).astype(np.float64) for name in columns), np.zeros(len(rows))
    )


def _column(rows: Rows, name: str) -> NDArray[np.int64]:
    if name == "other":
        return np.asarray(rows["duration_ns"] - sum(rows[f"{phase}_ns"] for phase in PHASES))
    return rows[f"{name}_ns"]


def each(rows: Rows, *columns: str) -> Floats:
    """For each row, the time that one of its steps spends in these columns or phases."""
    return summed(rows, *columns) / rows["count"].astype(np.float64)


def each_by_phase(rows: Rows) -> Floats:
    """`each` for all the phases, as a matrix of phases by rows."""
    return np.stack([each(rows, phase) for phase in ALL_PHASES])


def total(rows: Rows, *columns: str) -> float:
    return float(summed(rows, *columns or ("duration",)).sum())


def mean(rows: Rows, *columns: str) -> float:
    """The time that a mean step spends in these columns or phases, or in all. 0 without rows."""
    return total(rows, *columns) / max(count(rows), 1)


def quantile(rows: Rows, values: Floats, fraction: float) -> float:
    """Of `values`, one for each row, with a row standing for `count` steps. 0 without rows."""
    if not len(rows):
        return 0
    order = np.argsort(values)
    reached = np.cumsum(rows["count"][order])
    return float(values[order][np.searchsorted(reached, fraction * reached[-1])])


def median(rows: Rows, *columns: str) -> float:
    return quantile(rows, each(rows, *columns), 0.5)


def stretches(rows: Rows, number: int) -> list[NDArray[np.intp]]:
    """The rows' positions in up to `number` consecutive parts of the run, with about equally many steps."""
    order = np.argsort(rows["index"] + rows["last_index"], kind="stable")
    before = np.cumsum(rows["count"][order]) - rows["count"][order]
    part = before * number // max(count(rows), 1)
    return np.split(order, np.flatnonzero(np.diff(part)) + 1)


def following(timed: Rows, rows: Rows) -> NDArray[np.intp]:
    """For each row, the position of the timed step that stands for it."""
    return np.minimum(np.searchsorted(timed["index"], rows["index"]), len(timed) - 1)
