"""How often to look at the job: closely at first, as a short job needs, then sparingly."""

from __future__ import annotations

from time import perf_counter_ns

from envprof.capture.ledger import Mark

EARLY_STEPS = 300
_EARLY_NS = 10_000_000_000
_EARLY_TICK_S = 0.04
_TICK_S = 0.16
_READINGS_PER_AGE = 50
_SHORTEST_GAP_NS = 20_000_000
_LONGEST_GAP_NS = 1_000_000_000
_WAIT_NS = 10_000_000


class Pace:
    def __init__(self) -> None:
        self._began_ns: int | None = None  # step 1
        self.due_ns = self._earliest_ns = self._off_core_ns = 0

    @property
    def due_off_core_ns(self) -> int:
        return self._off_core_ns + _WAIT_NS

    def tick_s(self, *, in_window: bool) -> float:
        """The time between samples."""
        early = in_window or self._began_ns is None or perf_counter_ns() - self._began_ns < _EARLY_NS
        return _EARLY_TICK_S if early else _TICK_S

    def is_due(self, step: int | None, began: Mark | None) -> bool:
        """Whether to read the machine as this step begins.

        A thread that has kept its core cannot have queued for one, so only waiting brings a reading forward.
        """
        if not step or began is None:
            return True
        now_ns = began.time_ns
        off_core_ns = now_ns - began.thread_cpu_ns
        if step >= EARLY_STEPS and now_ns < self.due_ns:
            waited = abs(off_core_ns - self._off_core_ns) >= _WAIT_NS
            if not waited or now_ns < self._earliest_ns:
                return False
        if step == 1 or self._began_ns is None:
            self._began_ns = now_ns
        gap_ns = min(max((now_ns - self._began_ns) // _READINGS_PER_AGE, _SHORTEST_GAP_NS), _LONGEST_GAP_NS)
        self.due_ns, self._earliest_ns = now_ns + gap_ns, now_ns + _SHORTEST_GAP_NS
        self._off_core_ns = off_core_ns
        return True
