"""Which steps a window records, counted as `torch.profiler.schedule` counts them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass


class Action(enum.Enum):
    """What the profiler does during one step."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


@dataclass(frozen=True)
class Cycles:
    """The callable that `schedule` returns. Its numbers stay readable, so that a run can store them."""

    wait: int
    warmup: int
    active: int
    repeat: int
    skip_first: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 1 if name == "active" else 0
            if isinstance(value, bool) or not isinstance(value, int) or value < least:
                raise ValueError(f"schedule: {name} must be an integer of {least} or more, not {value!r}")

    def __call__(self, step: int) -> Action:
        if step < 0:
            raise ValueError(f"schedule: steps count from 0, not {step}")
        length = self.wait + self.warmup + self.active
        cycle, position = divmod(step - self.skip_first, length)
        if cycle < 0 or 0 < self.repeat <= cycle or position < self.wait:
            return Action.NONE
        if position < self.wait + self.warmup:
            return Action.WARMUP
        return Action.RECORD_AND_SAVE if position == length - 1 else Action.RECORD

    def steps_to_record(self, step: int) -> float:
        """How far the next recorded step is: 0 for `step` itself, and infinite if there is none."""
        length = self.wait + self.warmup + self.active
        cycle = max(step - self.skip_first, 0) // length
        if 0 < self.repeat <= cycle:
            return math.inf
        return max(self.skip_first + cycle * length + self.wait + self.warmup - step, 0)


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], Action]:
    """Skips `skip_first` steps, then waits, warms up and records `repeat` times (0: for ever)."""
    return Cycles(wait, warmup, active, repeat, skip_first)
