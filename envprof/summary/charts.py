"""What the page draws. Its size does not depend on the length of the run."""

from __future__ import annotations

from collections.abc import Sized
from typing import Literal

from msgspec import Struct

MarkKind = Literal["slow", "recorded", "evaluation"]
MemoryKind = Literal["host", "device_allocated", "device_reserved"]


class Marks(Struct, kw_only=True):
    steps: int
    points: list[int]  # the positions of the points that hold such a step


class StepSeries(Struct, kw_only=True):
    """Point `i` stands for `steps_per_point` steps from `first_step + i * steps_per_point`."""

    first_step: int
    last_step: int
    steps_per_point: int
    mean_us: list[float | None]
    longest_us: list[float | None]
    phase_mean_us: dict[str, list[float | None]]
    marks: dict[MarkKind, Marks]
    memory_bytes: dict[MemoryKind, list[int | None]]  # the highest reading

    def __post_init__(self) -> None:
        series: list[Sized] = [self.longest_us, *self.phase_mean_us.values(), *self.memory_bytes.values()]
        if not self.mean_us or self.steps_per_point < 1 or {*map(len, series)} != {len(self.mean_us)}:
            raise ValueError("the step series do not have the same points")


class FlameNode(Struct, array_like=True):
    depth: int
    time_us: int  # with its callees
    function: str
    file: str
    line: int | None  # None in a library, where a node stands for the whole function


class Flame(Struct, kw_only=True):
    scope: Literal["steps", "startup"]  # after step 0, or up to its end
    samples: int
    time_us: int
    nodes: list[FlameNode]  # each followed by its callees, longest first


class Charts(Struct, kw_only=True):
    steps: StepSeries | None = None
    flames: list[Flame] = []
