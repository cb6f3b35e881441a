"""Which part of each phase's change is the code's, when the machine's speed may have changed too.

A slower machine slows every phase, each by its own sensitivity. A change to the code touches one phase or a
group of them. Each way of explaining the phases by the machine and up to three such changes is a Gaussian
model, and the draws come from all of them in proportion to how well they fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection

import numpy as np

from envprof.analysis.rows import ALL_PHASES, Floats
from envprof.compare import tuning

Group = tuple[str, ...]

PASSES: Group = ("forward", "backward")
MODEL: Group = (*PASSES, "optimizer")
BATCH: Group = ("data", *PASSES)
EVERYTHING: Group = ALL_PHASES
_GROUPS = (*((phase,) for phase in ALL_PHASES), PASSES, MODEL, BATCH, EVERYTHING)
_MAX_CHANGES = 3
_ALIKE_IN_A_GROUP = 0.97  # the correlation between the changes of a group's phases


def code_changes(
    ratios: Floats,
    noise: Floats,
    *,
    machine: float,
    drift: float,
    sensitivities: Floats,
    suspects: Collection[Group],
    draws: int,
    chance: np.random.Generator,
) -> Floats:
    """A row of the phases' changes for each draw. All arguments and results are logarithms or their spreads.

    `machine` is the slowdown that the machine is expected to have had, give or take `drift`.
    """
    chosen = np.array(
        [
            [number in numbers for number in range(len(_GROUPS))]
            for size in range(_MAX_CHANGES + 1)
            for numbers in itertools.combinations(range(len(_GROUPS)), size)
        ]
    )
    odds = [tuning.SUSPECT_ODDS if group in suspects else tuning.CHANGE_ODDS for group in _GROUPS]
    code = np.tensordot(chosen, [_covariance(group, ratios - machine) for group in _GROUPS], 1)
    code += tuning.SLIGHT_CHANGE**2 * np.eye(len(ratios))
    # A lower clock speed slows all phases alike, and a run's swings may be the job's own, so the
    # sensitivities may not apply (power 0). Noise in those swings makes them look too alike (power 2).
    machines = [drift**2 * np.outer(sensitivities**power, sensitivities**power) for power in range(3)]
    noises = {1: 1 - tuning.WILD_CHANCE, tuning.WILD_FACTOR: tuning.WILD_CHANCE}
    settings = list(itertools.product(machines, noises))
    totals = np.concatenate([code + speed + np.diag((factor * noise) ** 2) for speed, factor in settings])
    priors = np.concatenate([chosen @ np.log(odds) + np.log(noises[factor]) for _, factor in settings])
    code = np.concatenate([code] * len(settings))

    inverses, surprise = np.linalg.inv(totals), ratios - machine
    fits = priors - (inverses @ surprise @ surprise + np.linalg.slogdet(totals)[1]) / 2
    weights = np.exp(fits - fits.max())
    models = chance.choice(len(totals), draws, p=weights / weights.sum())
    gains = code @ inverses
    variances, axes = np.linalg.eigh(code - gains @ code)
    roots = axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
    scatter = (roots[models] @ chance.standard_normal((draws, len(ratios), 1)))[..., 0]
    changes: Floats = (gains @ surprise)[models] + scatter
    return changes


def _covariance(group: Group, surprise: Floats) -> Floats:
    inside = np.array([phase in group for phase in ALL_PHASES], dtype=np.float64)
    # A phase can grow a hundredfold, and that must not need three causes.
    spread = max(tuning.CHANGE_SPREAD, float(np.abs(surprise[inside > 0]).min()))
    alike: Floats = _ALIKE_IN_A_GROUP * np.outer(inside, inside) + (1 - _ALIKE_IN_A_GROUP) * np.diag(inside)
    return spread**2 * alike
