"""The work beside the steps: evaluation and rollouts, the batch's size, and the runs' totals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from envprof import units
from envprof.compare import tuning
from envprof.compare.circumstances import Pair
from envprof.compare.step_time import mean
from envprof.messages import Message
from envprof.summary.activity import WALL_PARTS
from envprof.summary.comparison import Side
from envprof.summary.run import Process

_SAME_BATCH = 0.05
_FAR_APART = 1.8
_MIN_GAP_US = 1e6
_NAMES = {"startup": "start-up", "after": "what follows the last step"}


class Work(NamedTuple):
    """Each pair is the base's and the new side's."""

    evaluation_us: tuple[float, float]  # spread over the steps
    evaluation_spread: tuple[float, float]  # of its logarithm
    batch_factor: float  # the base's samples in a step over the new side's


def of(pair: Pair) -> Work:
    # A summary from 0.1.0 does not tell what came before the first step and after the last.
    is_whole = all(process.wall for side in pair for process in side)
    base, new = (mean([_evaluation_us(process, is_whole) for process in side]) or 0 for side in pair)
    before, after = (
        mean([p.throughput.samples_per_step if p.throughput else None for p in side]) for side in pair
    )
    factor = before / after if before and after and abs(before / after - 1) > _SAME_BATCH else 1
    spreads = [tuning.EVALUATION_NOISE / math.sqrt(len(side)) for side in pair]
    return Work((base, new), (spreads[0], spreads[1]), factor)


def _evaluation_us(process: Process, is_whole: bool) -> float:
    """Returns the evaluation time per step. Rollouts inside every step already count as step time."""
    steps, found = process.steps, process.evaluation
    if is_whole:
        return (found.total_us - found.in_steps_us) / max(steps.count, 1) if found else 0
    if not (steps.with_evaluation and steps.total_us and steps.mean_us and steps.count > 1):
        return 0
    return max((steps.total_us - (steps.first_us or 0)) / (steps.count - 1) - steps.mean_us, 0)


def add_totals(side: Side, processes: Sequence[Process]) -> None:
    walls = [process.wall for process in processes if process.wall]
    side.total_us = mean([p.wall.total_us if p.wall else p.elapsed_us for p in processes])
    if len(walls) == len(processes):
        side.wall_us = {name: mean([wall.parts_us()[name] for wall in walls]) or 0 for name in WALL_PARTS}


def other_totals(base: Side, new: Side, pair: Pair) -> Message | None:
    """Why runs with the same steps cannot be called the same, if their totals are far apart."""
    counts = [mean([process.steps.count for process in side]) or 0 for side in pair]
    if not base.total_us or not new.total_us or abs(counts[0] - counts[1]) > _SAME_BATCH * max(counts):
        return None
    has_parts = bool(base.wall_us and new.wall_us)
    idle_us = [(side.wall_us or {}).get("idle", 0) if has_parts else 0 for side in (base, new)]
    before_us, after_us = base.total_us - idle_us[0], new.total_us - idle_us[1]
    less_us, more_us = sorted((before_us, after_us))
    if more_us < _FAR_APART * less_us or more_us - less_us < _MIN_GAP_US:
        return None
    text = f"The runs took {units.duration(before_us)} and {units.duration(after_us)} for the same steps"
    if base.wall_us and new.wall_us:
        gaps_us = {name: abs(new.wall_us[name] - us) for name, us in base.wall_us.items() if name != "idle"}
        part = max(gaps_us, key=gaps_us.__getitem__)
        text += f", and differ most in {_NAMES.get(part, part)}"
    return Message("settle-totals", f"{text}. Run both again, in turn, to see whether that lasts.")
