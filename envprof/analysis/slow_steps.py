"""Which steps took longer than those around them."""

from __future__ import annotations

import numpy as np

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import ALL_PHASES, Floats, each, quantile, stretches
from envprof.analysis.steps import count

_MIN_NS = 25 * MS
_STEPS_PER_STRETCH = 32


class SlowSteps:
    """For each row: how much longer its step was than those around it, and in which phase."""

    def __init__(self, evidence: Evidence) -> None:
        rows = evidence.rows
        self.excess_ns = _above_usual(evidence, each(rows, "duration"))
        by_phase = np.stack([_above_usual(evidence, each(rows, phase)) for phase in ALL_PHASES])
        self.phase = by_phase.argmax(axis=0)
        queued_ns = np.zeros(len(rows))
        if evidence.machine and evidence.machine.long_queues:
            queues = dict(evidence.machine.long_queues)
            listed = np.flatnonzero(np.isin(rows["index"], list(queues)) & (rows["count"] == 1))
            queued_ns[listed] = [queues[step] for step in rows["index"][listed].tolist()]
        own_ns = self.excess_ns - queued_ns - each(rows, "gc")
        self.waiting_ns = own_ns - np.maximum(_above_usual(evidence, each(rows, "thread_cpu")), 0)
        usual_ns = each(rows, "duration") - self.excess_ns
        # A larger batch or a busy machine slows several phases at once.
        in_one_phase = by_phase.max(axis=0) >= 0.75 * self.excess_ns
        self.stalled = (own_ns >= _MIN_NS) & (self.excess_ns >= usual_ns) & in_one_phase


def _above_usual(evidence: Evidence, values: Floats) -> Floats:
    above = values.copy()
    for part in stretches(evidence.rows, min(max(count(evidence.rows) // _STEPS_PER_STRETCH, 1), 16)):
        above[part] -= quantile(evidence.rows[part], values[part], 0.5)
    return above
