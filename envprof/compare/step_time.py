"""One side's step time by phase, and its uncertainty."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import asdict

from envprof.analysis.baseline.machine_load import MAX_UNSURE
from envprof.analysis.rows import ALL_PHASES, Floats
from envprof.compare import tuning
from envprof.messages import InputError
from envprof.summary.baseline import Baseline
from envprof.summary.run import Process

_MAX_US = 1e15
_STUB = 0.25
_MAX_CORRELATION = 0.8
_SENSITIVITIES = (0.5, 1.8)
_SWING_THAT_TELLS = 0.02  # a run whose speed moved less shows little of how each phase follows it


@dataclass(frozen=True)
class Timing:
    """Times are for one step, and arrays go by phase. Variances are relative to the mean."""

    baselines: list[Baseline]
    phases_us: Floats  # without stalls
    waiting_us: float | None  # a part of `phases_us`
    waiting_error_us: float
    stalls_us: Floats  # for each stretch of each run, its part of the mean
    stall_phases_us: Floats
    stall_waiting_us: float
    speed_variance: float  # from having seen only so many steps
    phase_variances: Floats  # the same, for each phase against the others
    swings: Floats  # each stretch's phases, against the means of its run
    run_logs: Floats  # each run's phases, against the means of the side
    unsure_share: float
    phase_blur: float
    queued_share: float | None
    yardstick_us: float | None

    @property
    def usual_us(self) -> float:
        return float(self.phases_us.sum())

    @property
    def lost_us(self) -> float:
        """The most that other programs added to a step."""
        return self.step_us * (1 / max(1 - (self.queued_share or 0), 0.01) - 1 + self.unsure_share)

    @property
    def step_us(self) -> float:
        return self.usual_us + float(self.stalls_us.sum())


def of(processes: Sequence[Process], *, in_phases: bool, unsure_share: float) -> Timing:
    """`processes` are one from each run, and all have steps. `unsure_share` is added to their own."""
    baselines = [process.baseline or _from_statistics(process) for process in processes]
    runs, tables_us = len(baselines), [_table_us(each, in_phases) for each in baselines]
    weights = [np.array(each.steps) / sum(each.steps) for each in baselines]
    means_us = np.array([weight @ table_us for weight, table_us in zip(weights, tables_us, strict=True)])
    phases_us = means_us.mean(axis=0)
    # These are not logarithms, because there one very short step would outweigh all the others.
    swings = [
        (table_us - mean_us) / (mean_us + 1) for table_us, mean_us in zip(tables_us, means_us, strict=True)
    ]
    shares = phases_us / phases_us.sum()
    stalls_us = [weight * each.stalls_us / runs for weight, each in zip(weights, baselines, strict=True)]
    stalled = [(float(each_us.sum()), each) for each_us, each in zip(stalls_us, baselines, strict=True)]
    stall_phases_us = np.array([sum(us * b.stall_phases.get(p, 0) for us, b in stalled) for p in ALL_PHASES])
    waits_us = [np.array(each.waiting_us) for each in baselines if each.waiting_us]
    waiting_us, waiting_variance = None, 0.0
    if len(waits_us) == runs:
        each_us = np.array([weight @ wait_us for weight, wait_us in zip(weights, waits_us, strict=True)])
        waiting_us = float(each_us.mean())
        waiting_variance = sum(map(_variance_of_mean, waits_us)) / runs**2 + _variance_of_mean(each_us)
    # Until a run has several steps, its own scatter says little.
    unseen = sum(tuning.STEP_NOISE**2 / sum(each.steps) ** 2 for each in baselines)
    apart = [each - (each @ shares)[:, None] for each in swings]
    return Timing(
        baselines=baselines,
        phases_us=phases_us,
        waiting_us=waiting_us,
        waiting_error_us=math.sqrt(waiting_variance),
        stalls_us=np.concatenate(stalls_us),
        stall_phases_us=stall_phases_us if in_phases else _as_one(stall_phases_us),
        stall_waiting_us=sum(us * (each.stall_waiting_share or 0) for us, each in stalled),
        speed_variance=(unseen + sum(_variance_of_mean(each @ shares) for each in swings)) / runs**2,
        phase_variances=(unseen + np.sum([[*map(_variance_of_mean, e.T)] for e in apart], axis=0)) / runs**2,
        swings=np.concatenate(swings),
        run_logs=log_us(means_us) - log_us(means_us).mean(axis=0),
        unsure_share=min(unsure_share + sum(each.unsure_share for each in baselines) / runs, MAX_UNSURE),
        phase_blur=sum(each.phase_blur for each in baselines) / runs,
        queued_share=mean([each.queued_share for each in baselines]),
        yardstick_us=mean([each.yardstick_us for each in baselines]),
    )


def log_us(times_us: Floats) -> Floats:
    """Adds a microsecond first, because a phase can take no time at all."""
    return np.log(times_us + 1)


def mean(values: Sequence[float | None]) -> float | None:
    """Returns None unless all values are known."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known and len(known) == len(values) else None


def sensitivities(base: Timing, new: Timing) -> Floats:
    """How strongly each phase follows the machine's speed, going by its swings within the runs.

    Python and small operators suffer more from a neighbour that empties the caches than large operators do.
    """
    swings = np.concatenate([base.swings, new.swings])
    speeds = swings @ (base.phases_us / base.usual_us)
    ballast = len(swings) * _SWING_THAT_TELLS**2
    slopes: Floats = np.clip((speeds @ swings + ballast) / (speeds @ speeds + ballast), *_SENSITIVITIES)
    return slopes


def _variance_of_mean(series: Floats) -> float:
    """Larger than for independent values when neighbours are alike, as in a first-order autoregression."""
    deviations = series - series.mean()
    if len(series) < 2 or not (squares := float(deviations @ deviations)):
        return 0
    alike = min(max(float(deviations[1:] @ deviations[:-1]) / squares, 0), _MAX_CORRELATION)
    return squares / (len(series) - 1) / len(series) * (1 + alike) / (1 - alike)


def _table_us(baseline: Baseline, in_phases: bool) -> Floats:
    """A row for each stretch."""
    stretches = len(baseline.steps)
    columns = [baseline.phases_us.get(phase, [0] * stretches) for phase in ALL_PHASES]
    waiting_us = baseline.waiting_us or [0] * stretches
    series: list[Sequence[float]] = [*columns, baseline.steps, baseline.stalls_us, waiting_us]
    shares = [baseline.unsure_share, baseline.queued_share or 0, baseline.stall_waiting_share or 0]
    amounts = [*itertools.chain(*series), baseline.yardstick_us or 0, baseline.phase_blur]
    if not (
        all(len(each) == stretches for each in series)
        and all(0 <= amount < _MAX_US for amount in amounts)
        and all(0 <= share <= 1 for share in (*shares, *baseline.stall_phases.values()))
        and all(baseline.steps)
        and any(map(any, columns))
    ):
        raise InputError("a summary's `baseline` is damaged; record that run again")
    table_us = np.array(columns, dtype=np.float64).T
    return table_us if in_phases else _as_one(table_us)


def _as_one(times_us: Floats) -> Floats:
    joined_us = np.zeros_like(times_us)
    joined_us[..., ALL_PHASES.index("other")] = times_us.sum(axis=-1)
    return joined_us


def clock(process: Process) -> str:
    return process.baseline.clock if process.baseline else "host"


def known_phases(process: Process) -> dict[str, float]:
    shares = asdict(process.steps.phase_share) if process.steps.phase_share else {}
    return {phase: share for phase, share in shares.items() if share is not None}


def _from_statistics(process: Process) -> Baseline:
    """A plain trace has each step's time, and the phases' shares of them all."""
    foreign = process.trace if process.options is None else None
    each_us = [step.duration_us for step in (foreign.steps if foreign else ()) if step.duration_us > 0]
    if len(each_us) > 1 and each_us[-1] < _STUB * min(each_us[:-1]):
        each_us.pop()  # the profiler's last `step()` began it, and the loop ended
    each_us = each_us or [process.steps.mean_us or 0]
    shares = known_phases(process) or {"other": 1}
    return Baseline(
        steps=[1] * len(each_us),
        phases_us={phase: [share * step_us for step_us in each_us] for phase, share in shares.items()},
        stalls_us=[0] * len(each_us),
        recorded=process.options is None,
    )
