"""Which ranks lag, going by their latest steps alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from envprof.analysis.steps import PHASES
from envprof.store.steps import Rows

# Backward is left out, because that is where DDP's quicker ranks wait.
_PARTS = ("data", "forward", "optimizer", "other", "step")


class Lag(NamedTuple):
    step_us: float  # the mean
    part: str  # the phase, or "step" for the whole step, in which it exceeds the median rank most
    excess_us: float


def lags(rows_by_rank: Sequence[Rows]) -> list[Lag]:
    """Ranks that meet in collectives have the same step time, so their phases are compared too."""
    if not rows_by_rank:
        return []
    means_us = np.array([_means_us(rows) for rows in rows_by_rank])
    excess_us = means_us - np.sort(means_us, axis=0)[(len(means_us) - 1) // 2]
    # A phase that holds most of the step's excess says more than the step does.
    in_phase = excess_us[:, :-1].max(axis=1) >= excess_us[:, -1] / 2
    parts = np.where(in_phase, excess_us[:, :-1].argmax(axis=1), len(_PARTS) - 1)
    return [
        Lag(float(means[-1]), _PARTS[part], max(float(excess[part]), 0))
        for means, excess, part in zip(means_us, excess_us, parts, strict=True)
    ]


def _means_us(rows: Rows) -> list[float]:
    ordinary = rows["flags"] == 0
    weights = ordinary if ordinary.any() else ~ordinary
    sums = {name: int(rows[f"{name}_ns"] @ weights) for name in (*PHASES, "duration")}
    sums["step"] = sums["duration"]
    sums["other"] = sums["step"] - sum(sums[phase] for phase in PHASES)
    steps = int(rows["count"] @ weights)
    return [sums[part] / steps / 1000 for part in _PARTS]
