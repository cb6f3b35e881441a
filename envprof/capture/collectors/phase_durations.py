"""Sums the durations of phases in batches and off the job's threads, which is far cheaper than one by one."""

from __future__ import annotations

import sys

import numpy as np
from msgspec.structs import replace

from envprof.capture.steps.phases import DATA, DURATION_SHIFT, NAMES, NO_CALL, OWN
from envprof.originals import threads
from envprof.store.snapshots import RegionTotals, add_durations


class PhaseDurations:
    def __init__(self, durations: list[int]) -> None:
        """`durations` is packed as `phases.DURATION_SHIFT` describes. `~step` marks where a step begins."""
        self._durations = durations
        self._lock = threads.allocate_lock()
        self._step = 0
        self._totals = {
            phase: RegionTotals(NAMES[phase], "phase", 0, 0, sys.maxsize, 0, {}) for phase in range(DATA, OWN)
        }
        self._pending_ns = dict.fromkeys(self._totals, 0)  # in the step in progress

    def totals(self) -> list[RegionTotals]:
        self.count()
        with self._lock:
            return [replace(totals, bins=totals.bins.copy()) for totals in self._totals.values()]

    def count(self) -> None:
        with self._lock:
            durations = np.array(self._durations[:], np.int64)
            del self._durations[: len(durations)]
            beginnings = np.flatnonzero(durations < 0)
            steps = np.append(self._step, ~durations[beginnings])
            self._step = int(steps[-1])
            # Shares leave out step 0, and whatever came before the steps were numbered anew.
            restarts = beginnings[(steps[1:] <= 1) | (steps[:-1] == 0)]
            first, last = (found[-1] if len(found) else 0 for found in (restarts, beginnings))
            for phase, totals in self._totals.items():
                ours = (durations >= 0) & (durations % NO_CALL == phase)
                spent_ns = (durations >> DURATION_SHIFT) * ours
                if len(restarts):
                    totals.in_steps_ns = self._pending_ns[phase] = 0
                if len(beginnings):
                    totals.in_steps_ns += self._pending_ns[phase] + int(spent_ns[first:last].sum())
                    self._pending_ns[phase] = 0
                self._pending_ns[phase] += int(spent_ns[last:].sum())
                is_call = durations & NO_CALL == 0
                totals.total_ns += int(spent_ns[~is_call].sum())
                add_durations(totals, spent_ns[ours & is_call])
