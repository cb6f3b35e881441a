"""Which steps of a long job get a measurement that is too costly for every step."""

from __future__ import annotations

import random

from envprof.capture.steps.cadence import EARLY_STEPS

_SAMPLES_PER_AGE = 20
_MAX_MEAN_GAP = 300  # steps


class StepSample:
    """Every early step, and then fewer and fewer.

    They are chosen at random, to miss no period in the job, but alike on all ranks, which then pay together.
    """

    def __init__(self) -> None:
        self._chance = random.Random(0)
        self._next = EARLY_STEPS

    def first_from(self, step: int) -> int:
        """`step` must not fall from one call to the next."""
        if step < EARLY_STEPS:
            return step
        while self._next < step:
            mean_gap = min(self._next // _SAMPLES_PER_AGE, _MAX_MEAN_GAP)
            self._next += self._chance.randrange(1, 2 * mean_gap)
        return self._next
