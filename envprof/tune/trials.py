"""Turns timings into a trial's row, and picks the best of the rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from envprof.summary.trials import Best, Results, Trial
from envprof.tune import agreement, speedup
from envprof.tune.protocol import Report, Values
from envprof.tune.timing import Side, Timings

_MUCH_MEMORY_RATIO, _MUCH_MEMORY_BYTES = 1.25, 100e6
_NOTABLE_STARTUP_S = 1.0  # less is within the noise of a warm-up


def row(
    name: str, timings: Timings, baselines: Sequence[Report], *, failed: bool, reason: str | None
) -> Trial:
    """`baselines` are the warm-ups of all runs without a fix so far."""
    fixes, found = timings.fixed.fixes, speedup.estimate(timings.pairs)
    trial = Trial(
        fix=name,
        fixes=[fix.fix for fix in fixes],
        verdict="failed" if failed else found.verdict if found else "not-tried",
        results=_results(timings.fixed, baselines),
        reason=reason,
        edit=fixes[0].edit if len(fixes) == 1 else None,
    )
    if failed or not found:
        return trial
    turns = [turn for pair in timings.pairs for turn in pair]
    trial.speedup, trial.interval = round(found.factor, 4), (round(found.low, 4), round(found.high, 4))
    trial.runs, trial.steps = sum(map(bool, timings.pairs)), sum(turn.steps for turn in turns)
    baseline_s = sum(turn.baseline_s for turn in turns) / trial.steps
    fixed_s = sum(turn.fixed_s for turn in turns) / trial.steps
    trial.baseline_step_us, trial.step_us = round(baseline_s * 1e6, 1), round(fixed_s * 1e6, 1)
    extra_s = _startup_s(timings.fixed, fixed_s) - _startup_s(timings.baseline, baseline_s)
    if extra_s >= _NOTABLE_STARTUP_S:
        trial.extra_startup_us = round(extra_s * 1e6)
        if trial.verdict == "gain":
            trial.payback_steps = math.ceil(extra_s / (baseline_s - fixed_s))
    if (before := timings.baseline.peak_bytes) and (after := timings.fixed.peak_bytes):
        trial.memory_ratio = round(after / before, 3)
        trial.raises_memory = after > max(_MUCH_MEMORY_RATIO * before, before + _MUCH_MEMORY_BYTES)
    return trial


def winners(trials: Sequence[Trial], *, allows_changes: bool) -> list[Trial]:
    return [t for t in trials if t.verdict == "gain" and (allows_changes or t.results != "changed")]


def best(trials: Sequence[Trial], *, allows_changes: bool) -> Best | None:
    """Only what was measured: the winners count together only if they were run together."""
    found = [
        Best(fixes=trial.fixes, speedup=trial.speedup, interval=trial.interval)
        for trial in winners(trials, allows_changes=allows_changes)
        if trial.speedup and trial.interval
    ]
    return max(found, key=lambda each: each.speedup, default=None)


def _startup_s(side: Side, step_s: float) -> float:
    """What the first run's warm-up took beyond its steps. Later runs find the compiler's cache filled."""
    first = side.warm_ups[0]
    return first.elapsed_s - first.step * step_s + side.late_compile_s


def _results(fixed: Side, baselines: Sequence[Report]) -> Results:
    if not fixed.warm_ups:
        return "unknown"

    def values(report: Report) -> Values:
        return report.losses if baselines[0].losses else report.outputs

    lowers_precision = any(fix.lowers_precision for fix in fixed.fixes)
    return agreement.judge(
        [values(each) for each in baselines], values(fixed.warm_ups[0]), lowers_precision=lowers_precision
    )
