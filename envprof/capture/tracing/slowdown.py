"""Tells when the steps have become much slower than they were just after the last trace."""

from __future__ import annotations

import statistics

from envprof.store import steps

_GROWTH = 1.8
_USUAL_STEPS = 5
_LATEST_STEPS = 40
_MIN_LOST_NS = 200_000_000
# A window empties a device's launch queue. Until it is full again, steps look quicker than the device is.
_QUEUE_FILLS_NS = 500_000_000


class Slowdown:
    def __init__(self, last_traced_step: int, *, on_device: bool) -> None:
        self._last_traced_step = last_traced_step
        self._settling_ns = _QUEUE_FILLS_NS if on_device else 0
        self._first_start_ns: int | None = None
        self._first_durations_ns: list[int] = []
        self._usual_ns: float | None = None

    def is_seen_in(self, rows: steps.Rows) -> bool:
        """Takes the rows that have come since the last call."""
        if self._usual_ns is not None and rows["duration_ns"].max(initial=0) <= _GROWTH * self._usual_ns:
            return False  # the usual case, and a cheap test
        rows = rows[
            (rows["flags"] == 0) & (rows["index"] > self._last_traced_step) & (rows["compile_ns"] <= 0)
        ]
        if not len(rows):
            return False
        if self._first_start_ns is None:
            self._first_start_ns = int(rows["start_ns"][0])
        durations_ns = rows["duration_ns"][rows["start_ns"] >= self._first_start_ns + self._settling_ns]
        missing = _USUAL_STEPS - len(self._first_durations_ns)
        self._first_durations_ns += durations_ns[:missing].tolist()
        later_ns = durations_ns[missing:]
        if not len(later_ns):
            return False
        usual_ns = self._usual_ns = statistics.median(self._first_durations_ns)
        # The quickest step decides, so that a stall does not count. One or two steps must be far slower.
        growth = _GROWTH if len(later_ns) > 2 else _GROWTH**2
        has_grown = later_ns[-_LATEST_STEPS:].min() > growth * usual_ns
        return bool(has_grown and (later_ns - usual_ns).sum() > _MIN_LOST_NS)
