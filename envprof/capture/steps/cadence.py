"""How often to look at the job: closely at first, as a short job needs, then sparingly."""

from __future__ import annotations

from envprof.capture.steps.rows import ClockReading
from envprof.originals import perf_counter_ns

EARLY_STEPS = 300
_EARLY_NS = 10_000_000_000
_EARLY_TICK_S = 0.04
_TICKS_PER_AGE = 120
_SHORTEST_TICK_S = 0.25
_LONGEST_TICK_S = 0.5
_READINGS_PER_AGE = 50
_SHORTEST_GAP_NS = 20_000_000
_LATE_READINGS_PER_AGE = 10
_LONGEST_GAP_NS = 5_000_000_000
_WAIT_NS = 10_000_000


class Cadence:
    def __init__(self) -> None:
        self._began_ns: int | None = None  # step 1
        self.due_ns = self._earliest_ns = self._off_core_ns = 0
        self._wait_ns = _WAIT_NS
        self._watchful_until_ns = 0

    @property
    def due_off_core_ns(self) -> int:
        return self._off_core_ns + self._wait_ns

    def watch_waits(self, now_ns: int) -> None:
        """For a while, any wait may be a queue for a core, which only a prompt reading puts in its step."""
        self._wait_ns, self._watchful_until_ns = _WAIT_NS, now_ns + _EARLY_NS

    def watches_waits(self, now_ns: int) -> bool:
        return now_ns < self._watchful_until_ns

    def tick_s(self, *, in_window: bool) -> float:
        """The time between samples."""
        age_ns = perf_counter_ns() - self._began_ns if self._began_ns is not None else 0
        if in_window or age_ns < _EARLY_NS:
            return _EARLY_TICK_S
        return min(max(age_ns / 1e9 / _TICKS_PER_AGE, _SHORTEST_TICK_S), _LONGEST_TICK_S)

    def is_due(self, step: int | None, began: ClockReading | None) -> bool:
        """Whether to read the machine as this step begins.

        A thread that has kept its core cannot have queued for one, so only waiting brings a reading forward.
        Where cores have been free, that takes more waiting than the job usually does.
        """
        if not step or began is None:
            return True
        now_ns = began.time_ns
        off_core_ns = now_ns - began.thread_cpu_ns
        waited_ns = abs(off_core_ns - self._off_core_ns)
        is_forward = waited_ns >= self._wait_ns and now_ns >= self._earliest_ns
        if step >= EARLY_STEPS and now_ns < self.due_ns and not is_forward:
            return False
        if step == 1 or self._began_ns is None:
            self._began_ns = now_ns
            self.watch_waits(now_ns)
        if not self.watches_waits(now_ns):
            self._wait_ns = _WAIT_NS + 2 * waited_ns
        age_ns = now_ns - self._began_ns
        gap_ns = age_ns // (_READINGS_PER_AGE if age_ns < _EARLY_NS else _LATE_READINGS_PER_AGE)
        gap_ns = min(max(gap_ns, _SHORTEST_GAP_NS), _LONGEST_GAP_NS)
        self.due_ns, self._earliest_ns = now_ns + gap_ns, now_ns + _SHORTEST_GAP_NS
        self._off_core_ns = off_core_ns
        return True
