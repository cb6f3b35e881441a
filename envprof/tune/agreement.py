"""Whether a fix leaves the first steps' losses, or outputs, as they were."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from envprof.summary.trials import Results
from envprof.tune.protocol import Values

_ROUNDING = 1e-3  # what a different order of float32 operations can grow to in ten steps
_SPREADS = 3
_TELLING_SPREAD = 0.01  # if the baseline differs from itself by more, a real change could hide in that


def judge(baselines: Sequence[Values], fixed: Values, *, lowers_precision: bool = False) -> Results:
    """`baselines` are runs without the fix. Their differences are the job's own spread."""
    distances = [found for each in baselines if (found := _distance(each, fixed)) is not None]
    if not distances:
        return "unknown"
    distance = min(distances)
    spread = max((_distance(*two) or 0 for two in itertools.combinations(baselines, 2)), default=0)
    if distance == 0:
        return "identical"
    if lowers_precision or distance > max(_ROUNDING, _SPREADS * spread):
        return "changed"
    return "close" if spread <= _TELLING_SPREAD else "unknown"


def _distance(base: Values, new: Values) -> float | None:
    """The largest difference in a step, against the mean size of a step's values.

    None without a step in which the baseline's values are finite.
    """
    steps = [step for step in base.keys() & new.keys() if all(map(math.isfinite, base[step]))]
    if not steps:
        return None
    if any(len(base[step]) != len(new[step]) or not all(map(math.isfinite, new[step])) for step in steps):
        return math.inf
    size = sum(math.hypot(*base[step]) for step in steps) / len(steps)
    largest = max(math.dist(base[step], new[step]) for step in steps)
    return largest and (largest / size if size else math.inf)
