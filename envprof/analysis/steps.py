"""Statistics of the step log."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from envprof.store import steps
from envprof.store.steps import Rows
from envprof.summary.run import PhaseShare, Steps

PHASES = ("data", "forward", "backward", "optimizer")
_ENOUGH_STEPS = 3
_SAMPLING_ERROR_NS = 1_000_000_000
# What is kept out of the statistics, tried in turn until enough steps remain.
_EXCLUSIONS = (~0, ~(steps.RECORDED | steps.PROBED))


@dataclass(frozen=True)
class StepTable:
    rows: Rows  # the last numbering's, in order
    typical: Rows  # those that statistics and findings go by

    @classmethod
    def of(cls, rows: Rows) -> StepTable:
        if len(rows):
            rows = rows[rows["numbering"] == rows["numbering"].max()]
        for excluded in _EXCLUSIONS:
            if count(typical := rows[rows["flags"] & excluded == 0]) >= _ENOUGH_STEPS:
                return cls(rows, typical)
        later = rows[rows["flags"] & steps.FIRST == 0]
        return cls(rows, later if len(later) else rows)

    def without_waits(self, waits_ns: Mapping[int, int]) -> StepTable:
        """Takes time out of single steps, as far as they waited outside the model or for data."""
        rows = self.rows.copy()
        for position in np.flatnonzero(np.isin(rows["index"], list(waits_ns)) & (rows["count"] == 1)):
            row = rows[position]
            wait_ns = max(min(waits_ns[row["index"]], row["duration_ns"] - row["thread_cpu_ns"]), 0)
            other_ns = max(row["duration_ns"] - sum(row[f"{phase}_ns"] for phase in PHASES), 0)
            outside_ns = min(other_ns, wait_ns)
            in_data_ns = min(row["data_ns"], wait_ns - outside_ns)
            row["duration_ns"] -= outside_ns + in_data_ns
            row["data_ns"] -= in_data_ns
        return StepTable.of(rows)

    def between(self, first_step: int, end_step: float) -> StepTable:
        return StepTable.of(self.rows[(self.rows["index"] >= first_step) & (self.rows["index"] < end_step)])

    def with_flags(self, flags: int) -> Rows:
        """The steps with exactly these flags."""
        return self.rows.compress(self.rows["flags"] == flags)

    def statistics(self, source: str | None) -> Steps:
        if not len(self.rows):
            return Steps(count=0)
        typical = self.typical
        total_ns = int(typical["duration_ns"].sum())
        return Steps(
            count=count(self.rows),
            source=source,
            median_us=percentile_us(typical, 0.5),
            mean_us=total_ns / count(typical) / 1000,
            p95_us=percentile_us(typical, 0.95),
            max_us=percentile_us(typical, 1),
            phase_share=_phase_share(typical, total_ns) if total_ns else None,
            in_statistics=count(typical),
            with_evaluation=count(self.rows[self.rows["flags"] & steps.EVALUATION != 0]),
            first_us=int(self.rows["duration_ns"][0]) / 1000,
            total_us=int(self.rows["duration_ns"].sum()) / 1000,
        )


def without_idle(rows: Rows) -> Rows:
    """Samples show which steps were idle. If one had no other wait, its time off the core says how long."""
    rows = rows.copy()
    in_phases_ns = sum(rows[f"{phase}_ns"] for phase in PHASES)
    off_core_ns = rows["duration_ns"] - np.maximum(rows["thread_cpu_ns"], in_phases_ns)
    is_all = off_core_ns - rows["idle_ns"] < _SAMPLING_ERROR_NS * rows["count"]
    rows["idle_ns"] = np.maximum(np.where(is_all, off_core_ns, rows["idle_ns"]), 0) * (rows["idle_ns"] > 0)
    rows["duration_ns"] -= rows["idle_ns"]
    return rows


def as_calls(rows: Rows) -> Rows:
    """Cuts a server's steps down to its model calls. The first rows also hold the gaps between calls."""
    rows = rows[rows["call_ns"] > 0]
    rows["start_ns"] += rows["duration_ns"] - rows["call_ns"]
    rows["duration_ns"] = rows["forward_ns"] = rows["call_ns"]
    rows["data_ns"] = rows["idle_ns"] = 0
    rows["thread_cpu_ns"] = np.minimum(rows["thread_cpu_ns"], rows["call_ns"])
    rows["flags"] &= ~steps.IDLE
    return rows


def count(rows: Rows) -> int:
    return int(rows["count"].sum())


def percentile_us(rows: Rows, fraction: float) -> float | None:
    """Interpolated as numpy does, with each row standing for `count` equal steps."""
    if not len(rows):
        return None
    each_ns = rows["duration_ns"] / rows["count"]
    order = np.argsort(each_ns)
    reached = np.cumsum(rows["count"][order])
    position = fraction * (reached[-1] - 1)
    below, above = each_ns[order][np.searchsorted(reached, [np.floor(position), np.ceil(position)], "right")]
    return round(float(below + (above - below) * (position % 1)) / 1000, 3)


def _phase_share(rows: Rows, total_ns: int) -> PhaseShare:
    spent_ns = {phase: int(rows[f"{phase}_ns"].sum()) for phase in PHASES}
    spent_ns["other"] = max(total_ns - sum(spent_ns.values()), 0)
    return PhaseShare(**{phase: phase_ns / total_ns for phase, phase_ns in spent_ns.items()})
