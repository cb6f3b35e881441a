"""How memory moves through a run: flat, growing to the end, or changing in another way."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import stretches
from envprof.analysis.steps import count
from envprof.store import steps
from envprof.store.steps import Rows
from envprof.summary.findings import Trend

_STRETCHES = 6
_MIN_STEPS = 18
_WARM_UP_SHARE = 0.1
_MIN_BYTES = 24e6
_MIN_PART = 0.04  # of the memory in use
_JUMPS_SHARE = 0.7
# Growth that begins late is looked for in these last parts of the run. It must be larger to count.
_LATE_PARTS = (1 / 2, 1 / 4, 1 / 8)
_MIN_LATE_BYTES, _MIN_LATE_PART = 64e6, 0.1


@dataclass(frozen=True)
class Course:
    """Memory in each stretch of the run. Passing peaks do not move the floors."""

    floors_bytes: list[int]
    medians_bytes: list[float]
    step_bytes: float
    step_ns: float
    last_bytes: int
    last_peak_bytes: int  # in the last stretch
    earlier_peak_bytes: int  # before the last two
    grows_in_jumps: bool  # in the second half
    since_step: int = 0  # if the growth began late

    @property
    def grown_bytes(self) -> int:
        return max(self.last_bytes - self.floors_bytes[0], 1)

    @property
    def trend(self) -> Trend:
        floors = np.array(self.floors_bytes)
        least_bytes = max(_MIN_BYTES, _MIN_PART * floors[0])
        half = len(floors) // 2
        if np.ptp(floors) < least_bytes:
            ends_higher = self.last_bytes - self.earlier_peak_bytes >= max(least_bytes, _MIN_LATE_BYTES)
            return "changing" if ends_higher else "flat"
        rises = np.diff(floors)
        # A cache that fills, or an allocator that settles, rises less and less.
        steady = rises > 0.3 * rises.mean()
        goes_on = steady[-1] and floors[-1] - floors[half] >= 0.5 * (floors[half - 1] - floors[0])
        grows = floors[-1] - floors[0] >= least_bytes and steady.mean() >= 0.8 and goes_on
        grows &= bool(np.all(np.diff(self.medians_bytes[::2]) > 0.5 * rises.mean()))
        # After a cache has filled, the allocator's later growth can pass for the rest of a leak. Only a leak
        # that comes in jumps, as once an epoch, may rest through the last stretch.
        if rises.max() > rises.sum() / 2 or not self.grows_in_jumps:
            grows &= self.last_peak_bytes - floors[-1] > 0.3 * rises.mean()
        return "growing" if grows else "changing"


def on_host(evidence: Evidence) -> Course | None:
    return _to_the_end(_after_windows(evidence), "rss_bytes")


def on_device(evidence: Evidence) -> Course | None:
    return _to_the_end(evidence.rows, "device_allocated_bytes")


def _to_the_end(rows: Rows, column: str) -> Course | None:
    whole = _course(rows, column, _WARM_UP_SHARE)
    if whole is None or whole.trend == "growing":
        return whole
    for part in _LATE_PARTS:
        late = _course(rows, column, 1 - part)
        least_bytes = max(_MIN_LATE_BYTES, _MIN_LATE_PART * whole.floors_bytes[0])
        is_faster = late and late.step_bytes > whole.step_bytes  # unlike memory that is settling
        if late and is_faster and late.trend == "growing" and late.grown_bytes >= least_bytes:
            level = rows[rows[column] <= whole.floors_bytes[0] + _MIN_BYTES]
            return replace(late, since_step=int(level["last_index"].max(initial=1)))
    return whole


def _after_windows(evidence: Evidence) -> Rows:
    """A window's events take host memory. Between repeating windows, the floors leave that out."""
    every = evidence.files.steps.rows
    rows = evidence.rows[evidence.rows["flags"] & steps.RECORDED == 0]
    last_recorded = every["last_index"][every["flags"] & steps.RECORDED != 0].max(initial=0)
    later: Rows = rows.compress(rows["index"] > last_recorded)
    return later if 2 * count(later) >= count(rows) else rows


def _course(rows: Rows, column: str, skipped_share: float) -> Course | None:
    rows = rows[rows[column] > 0]
    if len(rows):
        first, last = rows["index"].min(), rows["last_index"].max()
        rows = rows[rows["index"] >= first + int(skipped_share * (last - first))]
    parts = stretches(rows, _STRETCHES)
    if count(rows) < _MIN_STEPS or len(parts) < _STRETCHES:
        return None
    lowest = rows[[part[rows[column][part].argmin()] for part in parts]]
    between = max(int(lowest["last_index"][-1] - lowest["last_index"][0]), 1)
    # On the wall clock, so that evaluation and stalls count towards the time left.
    elapsed_ns = int(np.ptp(rows["start_ns"]))
    return Course(
        floors_bytes=lowest[column].tolist(),
        medians_bytes=[float(np.median(rows[column][part])) for part in parts],
        step_bytes=int(lowest[column][-1] - lowest[column][0]) / between,
        step_ns=elapsed_ns / max(int(np.ptp(rows["index"])), 1),
        last_bytes=int(rows[column][rows["last_index"].argmax()]),
        last_peak_bytes=int(rows[column][parts[-1]].max()),
        earlier_peak_bytes=int(rows[column][np.concatenate(parts[:-2])].max()),
        grows_in_jumps=_grows_in_jumps(rows[column][np.concatenate(parts[_STRETCHES // 2 :])]),
    )


def _grows_in_jumps(readings: NDArray[np.int64]) -> bool:
    """Whether one step for each stretch has most of the growth that stayed."""
    rises = np.sort(np.diff(np.minimum.accumulate(readings[::-1])[::-1]))
    return bool(rises[-(_STRETCHES // 2) :].sum() >= _JUMPS_SHARE * rises.sum())
