"""How far two sides with the same code may differ: in the machine's speed, and phase against phase."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from envprof.analysis.rows import Floats
from envprof.compare import step_time, tuning
from envprof.compare.circumstances import Circumstances
from envprof.compare.step_time import Timing


class Machine(NamedTuple):
    """The logarithm of the new side's slowdown by its machine, before the phases have been looked at."""

    expected: float
    drift: float
    witnessed: float  # the part of `drift` that its swings within the runs bear out

    @property
    def bounds(self) -> tuple[float, float]:
        reach = tuning.MAX_DRIFTS * self.drift
        return math.exp(self.expected - reach), math.exp(self.expected + reach)


def machine(base: Timing, new: Timing, given: Circumstances) -> Machine:
    expected = 0.0
    if given.same_calibration and base.yardstick_us and new.yardstick_us:
        expected = tuning.FELT_SHARE * math.log(new.yardstick_us / base.yardstick_us)
    assumed = tuning.OTHER_MACHINE_DRIFT if given.other_machine else tuning.DRIFT
    variance = (
        float(_between_runs(base, new, given, assumed, _run_speeds(base, new)))
        + base.speed_variance
        + new.speed_variance
        # A slower core affects the calibration loop and the job differently.
        + (expected / 3) ** 2
        # A program that takes turns on the job's core leaves its caches cold.
        + (tuning.DRIFT_PER_QUEUEING * max(base.queued_share or 0, new.queued_share or 0)) ** 2
    )
    swing = max(float(np.std(side.swings @ (side.phases_us / side.usual_us))) for side in (base, new))
    drift = math.sqrt(variance)
    return Machine(expected, drift, witnessed=min(max(2 * swing, tuning.SAME_WITHIN), drift))


def of_phases(
    base: Timing, new: Timing, given: Circumstances, base_us: Floats, new_us: Floats, waiting_us: float
) -> Floats:
    """The spread of each phase's log ratio. `waiting_us` is in both sides' phases, in any of them."""
    shorter_us = np.minimum(base_us, new_us) + 1
    witnesses = shorter_us >= min(10 * tuning.PHASE_NOISE_US, shorter_us.max() / 2)
    # The change that the phases have in common, which may be the machine's.
    common = abs(float(np.median((step_time.log_us(new_us) - step_time.log_us(base_us))[witnesses])))
    common = min(common, tuning.MAX_DRIFTS * machine(base, new, given).drift)
    floor = tuning.OTHER_MACHINE_PHASE_NOISE if given.other_machine else tuning.PHASE_NOISE
    apart = np.concatenate([base.run_logs, new.run_logs]) - _run_speeds(base, new)[:, None]
    # A phase that is the whole step cannot move against the others.
    others = 1 - base.phases_us / base.usual_us
    variances = (
        _between_runs(base, new, given, floor, apart)
        + base.phase_variances
        + new.phase_variances
        + (common * np.maximum(tuning.PHASE_NOISE_PER_DRIFT * others, np.minimum(waiting_us / shorter_us, 1)))
        ** 2
        + (tuning.PHASE_NOISE_US / (np.maximum(base_us, new_us) + 1)) ** 2
        + (_by_contention(base) ** 2 + _by_contention(new) ** 2) * others
    )
    spreads: Floats = np.sqrt(variances)
    return spreads


def _run_speeds(base: Timing, new: Timing) -> Floats:
    return np.concatenate([side.run_logs @ (side.phases_us / side.usual_us) for side in (base, new)])


def _between_runs(
    base: Timing, new: Timing, given: Circumstances, assumed: float, deviations: Floats
) -> Floats:
    """The variance of the sides' difference. Repeats show it, and only alternating ones shrink it."""
    runs = len(base.baselines), len(new.baselines)
    freedom = sum(runs) - 2
    # The assumption counts as one more observation, since a few runs can agree by chance.
    seen = (assumed**2 / 2 + (deviations**2).sum(axis=0)) / (1 + freedom) * (1 / runs[0] + 1 / runs[1])
    variance: Floats = seen * (1 + 2 / freedom) if given.in_turn else np.maximum(seen, assumed**2)
    return variance


def _by_contention(side: Timing) -> float:
    queued = min(side.queued_share or 0, 0.99)
    misplaced = tuning.PHASE_NOISE_PER_QUEUEING * queued**2 / (1 - queued)
    return math.hypot(misplaced, side.phase_blur / 2, side.unsure_share / 2)
