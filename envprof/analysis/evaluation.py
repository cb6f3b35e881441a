"""Evaluation and rollouts: model calls without gradients, and the work between them, in a job that trains."""

from __future__ import annotations

import numpy as np

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import Floats, mean, summed, total
from envprof.analysis.stacks import Stacks
from envprof.analysis.steps import count
from envprof.store import steps
from envprof.store.samples import StackTime
from envprof.store.steps import Rows
from envprof.summary.activity import Evaluation

MAX_LINES = 10
_ENVIRONMENTS = ("/gymnasium/", "/gym/", "/torchrl/", "/pettingzoo/", "/envpool/")


class EvaluationTime:
    """An occasional evaluation took what its step took beyond a usual one.

    The first step of a segment and the time after the last step hold other work too. There, and in rollouts
    that every step has, it is the time in which one model was called again and again.
    """

    def __init__(self, evidence: Evidence) -> None:
        table = evidence.files.steps
        self.rows, self.tail = table.rows, evidence.files.unfinished_step
        self.trains = bool(total(self.rows, "backward", "optimizer"))
        self._usual = table.typical[table.typical["flags"] & steps.EVALUATION == 0]
        self.each_ns = self._of_rows(self.rows) * self.trains
        self.after_ns = float(self._of_tail(self.tail).sum()) * self.trains
        self.is_occasional = self.rows["flags"] & (steps.EVALUATION | steps.FIRST | steps.SET_UP) != 0

    def _of_rows(self, rows: Rows) -> Floats:
        duration_ns = summed(rows, "duration")
        repeated_ns = np.minimum(summed(rows, "rollout"), duration_ns - summed(rows, "backward", "optimizer"))
        training_ns = (mean(self._usual) - mean(self._usual, "rollout")) * rows["count"]
        beyond_ns = duration_ns - training_ns * (summed(rows, "backward", "optimizer") > 0)
        is_alone = rows["flags"] & (steps.EVALUATION | steps.FIRST | steps.SET_UP) == steps.EVALUATION
        return np.maximum(np.where(is_alone, beyond_ns, repeated_ns), 0)

    def _of_tail(self, tail: Rows) -> Floats:
        in_calls_ns = summed(tail, "forward", "data") * (tail["no_grad_calls"] > 0)
        return np.minimum(np.maximum(summed(tail, "rollout"), in_calls_ns), summed(tail, "duration"))

    @property
    def total_ns(self) -> float:
        return float(self.each_ns.sum()) + self.after_ns

    def phase_share(self) -> dict[str, float]:
        """In steps that all have a rollout, forward is divided by the number of calls."""
        occasional = self.rows[self.is_occasional & (self.each_ns > 0)]
        trained = count(occasional[occasional["backward_ns"] > 0])
        spent_ns = {
            phase: max(total(occasional, phase) - trained * mean(self._usual, phase), 0)
            + (total(self.tail, phase) if self.after_ns else 0)
            for phase in ("data", "forward")
        }
        steady = self.rows[~self.is_occasional & (self.each_ns > 0)]
        calls = steady["no_grad_calls"]
        in_calls_ns = summed(steady, "forward") * calls / (calls + steady["count"])
        spent_ns["forward"] += float(np.minimum(in_calls_ns, summed(steady, "rollout")).sum())
        scale = 1 / max(self.total_ns, sum(spent_ns.values()), 1)
        shares = {phase: round(time_ns * scale, 4) for phase, time_ns in spent_ns.items()}
        return shares | {"other": round(max(1 - sum(shares.values()), 0), 4)}


def samples(stacks: Stacks) -> list[StackTime]:
    """A step with an evaluation has a training pass too, so samples from inside a rollout are preferred."""
    times = [time for time in stacks.samples.times if time.phase in ("data", "forward", "other")]
    return [time for time in times if time.in_rollout] or [t for t in times if t.step_kind == "evaluation"]


def add(evidence: Evidence) -> None:
    time, stacks = evidence.derived(EvaluationTime), evidence.derived(Stacks)
    if not time.total_ns:
        return
    size = evidence.files.batches.evaluation_size
    calls = time.rows["no_grad_calls"][time.each_ns > 0].sum() + time.tail["no_grad_calls"].sum()
    evidence.process.evaluation = Evaluation(
        kind="rollouts" if _are_rollouts(evidence, time, stacks) else "evaluation",
        total_us=round(time.total_ns / 1000, 3),
        in_steps_us=round(float(time.each_ns[~time.is_occasional].sum()) / 1000, 3),
        after_us=round(time.after_ns / 1000, 3),
        calls=max(int(calls), 0),
        batch_size=size,
        phase_share=time.phase_share(),
    )


def _are_rollouts(evidence: Evidence, time: EvaluationTime, stacks: Stacks) -> bool:
    """Rollouts step an environment, or come before the first update and have smaller batches than it."""
    if any(name in frame.file for frame in stacks.samples.frames for name in _ENVIRONMENTS):
        return True
    batches = evidence.files.batches
    sizes = [batch.shape[0] for batch in batches.batches]
    is_smaller = bool(sizes) and (batches.evaluation_size or max(sizes)) < max(sizes)
    return bool(is_smaller and time.each_ns[0] > 0 and time.each_ns[1:].any())
