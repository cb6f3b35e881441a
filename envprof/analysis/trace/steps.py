"""Steps from `ProfilerStep#N` ranges, and phases from the ranges that torch and common scripts open."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from envprof.analysis.trace.arrays import named, percentile, to_us
from envprof.analysis.trace.intervals import either, overlap_ns, union
from envprof.summary.run import PhaseShare, Steps
from envprof.summary.trace import TraceStep
from envprof.tracefile.model import Kind, Trace

# Time in several phases goes to the first: a closure runs forward inside the optimizer's step,
# and activation checkpointing runs it inside backward.
PHASE_RANGES = {
    "data": re.compile(r"enumerate\(Data(?:Loader|Pipe)\)#"),
    "backward": re.compile(
        r"autograd::engine::evaluate_function: |torch::autograd::AccumulateGrad$|\w+Backward\d*$"
        r"|(?:## )?backward(?: ##)?$"
    ),
    "forward": re.compile(r"\w*DataParallel\.forward$|nn\.Module: |(?:## )?forward(?: ##)?$"),
    "optimizer": re.compile(r"Optimizer\.(?:step|zero_grad)#|(?:## )?optimizer(?: ##)?$"),
}


class StepTotals:
    def __init__(self) -> None:
        self.each: list[TraceStep] = []
        self._durations_ns: list[int] = []
        self._in_steps_ns = 0
        self._phase_ns: Counter[str] = Counter()

    def add(self, trace: Trace) -> None:
        rows = trace.rows(Kind.STEP)
        if not len(rows):
            return
        rows = rows[np.argsort(trace.start_ns[rows], kind="stable")]
        for row, duration_ns in zip(rows.tolist(), trace.duration_ns(rows).tolist(), strict=True):
            self.each.append(TraceStep(number=trace.step_number(row), duration_us=to_us(duration_ns)))
            self._durations_ns.append(duration_ns)
        steps = union(trace.start_ns[rows], trace.end_ns[rows])
        self._in_steps_ns += steps.length_ns

        steps_here = np.zeros(len(trace.threads), dtype=np.bool_)
        steps_here[trace.thread[rows]] = True
        host = trace.rows(Kind.OPERATOR, Kind.RANGE, Kind.PYTHON)
        claimed, claimed_ns = union(steps.start_ns[:0], steps.end_ns[:0]), 0
        for phase, pattern in PHASE_RANGES.items():
            ranges = host[named(trace, host, pattern.match)]
            if phase != "backward":
                # Only autograd's threads run while the step waits; a prefetching thread costs it nothing.
                ranges = ranges[steps_here[trace.thread[ranges]]]
            if len(ranges):
                claimed = either(claimed, union(trace.start_ns[ranges], trace.end_ns[ranges]))
                before_ns, claimed_ns = claimed_ns, overlap_ns(claimed, steps)
                self._phase_ns[phase] += claimed_ns - before_ns

    def steps(self) -> Steps:
        if not self._durations_ns:
            return Steps(count=0)
        ordered_ns = sorted(self._durations_ns)
        return Steps(
            count=len(ordered_ns),
            source="ProfilerStep",
            median_us=to_us(percentile(ordered_ns, 0.5)),
            mean_us=to_us(sum(ordered_ns) / len(ordered_ns)),
            p95_us=to_us(percentile(ordered_ns, 0.95)),
            max_us=to_us(ordered_ns[-1]),
            phase_share=self._phase_share(),
        )

    def _phase_share(self) -> PhaseShare | None:
        if not self._phase_ns or not self._in_steps_ns:
            return None
        parts_ns = {**self._phase_ns, "other": self._in_steps_ns - self._phase_ns.total()}
        return PhaseShare(**{phase: part_ns / self._in_steps_ns for phase, part_ns in parts_ns.items()})
