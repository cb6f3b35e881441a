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
    return sum((_column(rows, name).astype(np.float64) for name in columns), np.zeros(len(rows)))


def _column(rows: Rows, name: str) -> NDArray[np.int64]:
    found = (
        rows["duration_ns"] - sum(rows[f"{p}_ns"] for p in PHASES) if name == "other" else rows[f"{name}_ns"]
    )
    return np.maximum(found, 0)  # type: ignore[no-any-return]


def each(rows: Rows, *columns: str) -> Floats:
    """The same for one of the row's steps."""
    return summed(rows, *columns) / rows["count"].astype(np.float64)


def total(rows: Rows, *columns: str) -> float:
    return float(summed(rows, *columns or ("duration",)).sum())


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
