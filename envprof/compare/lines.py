"""The source lines that a change in step time is on."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import PureWindowsPath

from msgspec.structs import replace

from envprof.summary.baseline import Baseline, LineCost
from envprof.summary.comparison import LineChange

_MIN_PART = 0.2  # of its phase's change
_SIGMAS = 2.5
_Pair = tuple[LineCost | None, LineCost | None]


def changes(
    base: Sequence[Baseline], new: Sequence[Baseline], phases_us: Mapping[str, float], speed: float
) -> list[LineChange]:
    """`phases_us` are the phases that changed, and by how much. The largest change comes first."""
    found = []
    before, after = _joined(base), _joined(new)
    for phase, phase_us in phases_us.items():
        costs = [[cost for cost in side if cost.phase == phase] for side in (before, after)]
        sample_us = sum(map(_sample_us, costs))
        # A probe shows a line even if the other side's phase was too short to get one.
        longer, shorter = costs[::-1] if phase_us > 0 else costs
        proven = [c for c in longer if c.samples is None and c.step_us > sum(s.step_us for s in shorter) > 0]
        for old, now in _paired(*costs):
            old_us, now_us = old.step_us * speed if old else 0, now.step_us if now else 0
            # Samples land at random, so a count of n varies by about the square root of n.
            error_us = math.sqrt(sample_us * (old_us + now_us) / 2)
            moved_us = (now_us - old_us) * math.copysign(1, phase_us)
            sure = moved_us > _SIGMAS * error_us or old in proven or now in proven
            if (shown := now or old) and sure and moved_us > _MIN_PART * abs(phase_us):
                base_us, new_us = (round(cost.step_us, 2) if cost else None for cost in (old, now))
                change = LineChange(location=shown.location, phase=phase, base_us=base_us, new_us=new_us)
                found.append((moved_us, change))
    return [change for _, change in sorted(found, key=lambda pair: -pair[0])]


def _sample_us(costs: Sequence[LineCost]) -> float:
    """The time that one sample stands for."""
    sampled = [cost for cost in costs if cost.samples]
    return sum(cost.step_us for cost in sampled) / max(sum(cost.samples or 0 for cost in sampled), 1)


def _joined(baselines: Sequence[Baseline]) -> list[LineCost]:
    joined: dict[Hashable, LineCost] = {}
    for cost in (cost for baseline in baselines for cost in baseline.lines):
        total = joined.setdefault((_by_number(cost), cost.phase), replace(cost, step_us=0, samples=0))
        total.step_us += max(cost.step_us, 0) / len(baselines)
        total.samples = (
            None if total.samples is None or cost.samples is None else total.samples + cost.samples
        )
    return list(joined.values())


def _by_text(cost: LineCost) -> Hashable:
    return _function(cost), cost.checksum or cost.location.line


def _by_number(cost: LineCost) -> Hashable:
    return _function(cost), cost.location.line


def _function(cost: LineCost) -> Hashable:
    """The two sides are often checked out in different folders."""
    return PureWindowsPath(cost.location.file).name, cost.location.function


def _paired(before: Sequence[LineCost], after: Sequence[LineCost]) -> list[_Pair]:
    """A line is the same if it has moved or been edited, but not both. Its file may have another name."""
    pairs: list[_Pair] = []
    keys: tuple[Callable[[LineCost], Hashable], ...] = (
        _by_text,
        lambda cost: (cost.location.function, cost.checksum or id(cost)),
        _by_number,
    )
    old, now = list(before), list(after)
    for key in keys:
        for cost in now.copy():
            if match := next((found for found in old if key(found) == key(cost)), None):
                pairs.append((match, cost))
                old.remove(match)
                now.remove(cost)
    return [*pairs, *((cost, None) for cost in old), *((None, cost) for cost in now)]
