"""Estimates the change in step time that the code caused, as random draws from its distribution."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from envprof.analysis.rows import Floats
from envprof.compare import noise, phase_model, step_time, tuning
from envprof.compare.circumstances import Circumstances
from envprof.compare.step_time import Timing
from envprof.compare.whole_run import Work
from envprof.summary.comparison import Change

_DRAWS = 6000
_SOME_WAITING = 0.05  # of the step


class Estimate(NamedTuple):
    change: Change
    draws: Floats
    phases: Floats  # each phase's part of the change
    waiting: float | None  # the part that is waiting
    stalls: float  # the part that is in stalls
    evaluation: float  # the part that is evaluation and rollouts
    speed: float  # the new side's machine took this many times as long for the same work


def estimate(base: Timing, new: Timing, given: Circumstances, work: Work) -> Estimate:
    chance = np.random.default_rng(0)  # the same runs always get the same answer
    machine = noise.machine(base, new, given)
    # Waiting is timed directly, and the machine's speed does not explain it.
    timed = base.waiting_us is not None and new.waiting_us is not None
    base_wait_us, new_wait_us = (base.waiting_us or 0, new.waiting_us or 0) if timed else (0, 0)
    base_waits_us = _placed(base_wait_us - new_wait_us, new.phases_us, base.phases_us)
    new_waits_us = _placed(new_wait_us - base_wait_us, base.phases_us, new.phases_us)
    base_us, new_us = base.phases_us - base_waits_us, new.phases_us - new_waits_us
    shared_us = min(base_wait_us, new_wait_us)

    changes = phase_model.code_changes(
        step_time.log_us(new_us) - step_time.log_us(base_us),
        noise.of_phases(base, new, given, base_us, new_us, shared_us),
        machine=machine.expected,
        drift=machine.drift,
        sensitivities=step_time.sensitivities(base, new),
        suspects=given.suspects,
        draws=_DRAWS,
        chance=chance,
    )
    # What the base's phases would have taken on the new side's machine.
    expected_us = np.maximum((new_us + 1) * np.exp(-changes) - 1, 0)
    running_us = max(base.usual_us - base_wait_us, 1e-3)
    speeds = np.clip((expected_us.sum(axis=1) - shared_us) / running_us, *machine.bounds)
    speed = float(np.median(speeds))
    before_us = _base_on_new_machine_us(base, new, given, speeds, base_wait_us, chance)
    after_us = new.usual_us + chance.normal(
        0, math.hypot(base.waiting_error_us, new.waiting_error_us), _DRAWS
    )

    # Stalls are rare, so their total is as unsure as their number is small (a Bayesian bootstrap).
    base_stalls_us, new_stalls_us = (
        chance.exponential(size=(_DRAWS, len(side.stalls_us))) @ side.stalls_us for side in (base, new)
    )
    before_us = before_us + base_stalls_us * speeds ** chance.random(_DRAWS)
    # The clocks cannot show what contention cost. It is usually either nothing or the most that it could be.
    base_kept, new_kept = (1 - side.unsure_share * chance.beta(0.25, 0.25, _DRAWS) for side in (base, new))
    base_evaluation_us, new_evaluation_us = (
        time_us * np.exp(chance.normal(0, spread, _DRAWS))
        for time_us, spread in zip(work.evaluation_us, work.evaluation_spread, strict=True)
    )
    before_us = before_us + base_evaluation_us * (1 if given.device_bound else speeds)
    after_us = np.maximum(after_us + new_stalls_us + new_evaluation_us, 0) * work.batch_factor
    ratios = after_us * new_kept / np.maximum(before_us * base_kept, 1e-3)

    tail = (1 - tuning.CONFIDENCE) / 2
    surprise = math.log(speed) - machine.expected
    if abs(surprise) > machine.witnessed and np.quantile(ratios, tail) < 1 and not given.device_bound:
        # Code can slow every phase alike. Where the machine is credited with more than it was seen to do,
        # the interval must leave room for that.
        ratios[: round(2 * tail * _DRAWS)] *= 1 + math.expm1(surprise) * running_us / base.step_us
    if given.same_runs:
        ratios[:] = 1
    low, middle, high = (
        round(float(ratio) - 1, 4) + 0 for ratio in np.quantile(ratios, [tail, 0.5, 1 - tail])
    )

    whole_us = max(float(np.median(before_us)), 1e-3)
    factor = work.batch_factor
    stalls_us = new.stall_phases_us * factor - base.stall_phases_us
    parts_us = (
        np.median(new_us * factor - expected_us, axis=0) + new_waits_us * factor - base_waits_us + stalls_us
    )
    waited_us = (new_wait_us + new.stall_waiting_us) * factor - base_wait_us - base.stall_waiting_us
    return Estimate(
        change=Change(estimate=middle, low=low, high=high, confidence=tuning.CONFIDENCE),
        draws=ratios - 1,
        phases=parts_us / whole_us,
        waiting=waited_us / whole_us if timed else None,
        stalls=float(stalls_us.sum()) / whole_us,
        evaluation=(work.evaluation_us[1] * factor - work.evaluation_us[0] * speed) / whole_us,
        speed=speed,
    )


def _base_on_new_machine_us(
    base: Timing,
    new: Timing,
    given: Circumstances,
    speeds: Floats,
    wait_us: float,
    chance: np.random.Generator,
) -> Floats:
    if given.device_bound:
        drift = tuning.OTHER_MACHINE_DRIFT if given.other_machine else tuning.DEVICE_DRIFT
        speeds = np.ones(_DRAWS)
    elif given.overlapped and (base.waiting_us is None or wait_us > _SOME_WAITING * base.usual_us):
        # A thread with time to spare can slow down at no cost, and those that it waits for may or may not
        # share its machine's drift.
        drift = tuning.OTHER_MACHINE_PHASE_NOISE if given.other_machine else tuning.PHASE_NOISE
        speeds = np.where(chance.random(_DRAWS) < 0.5, speeds, 1)
    else:
        return (base.usual_us - wait_us) * speeds + wait_us
    spread = math.sqrt(base.speed_variance + new.speed_variance + drift**2)
    return base.usual_us * speeds * np.exp(chance.normal(0, spread, _DRAWS))


def _placed(waited_us: float, less_us: Floats, more_us: Floats) -> Floats:
    """Shares out one side's extra waiting, if any, among the phases that grew more than the running time."""
    grown_us = np.maximum(more_us - less_us * max(more_us.sum() - waited_us, 0) / less_us.sum(), 0)
    placed_us: Floats = grown_us * min(max(waited_us, 0) / max(grown_us.sum(), 1e-3), 1)
    return placed_us
