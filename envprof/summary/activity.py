"""Where all of a process's time went, and how much work it got done."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envprof.summary.findings import Location
from envprof.summary.trace import Operator

WALL_PARTS = ("startup", "steps", "evaluation", "idle", "after", "envprof")


class Startup(Struct, kw_only=True):
    """The parts of `Wall.startup_us`. Imports after torch's, and the model's time, come from samples."""

    imports_us: float
    model_us: float  # building it and loading its weights
    first_batch_us: float
    compilation_us: float
    other_us: float


class Wall(Struct, kw_only=True):
    """The parts add up to the total."""

    total_us: float
    startup_us: float  # with what the first step of each segment took beyond a usual one
    steps_us: float
    evaluation_us: float  # and rollouts
    idle_us: float
    after_us: float
    envprof_us: float
    startup: Startup | None = None

    def parts_us(self) -> dict[str, float]:
        return {name: getattr(self, f"{name}_us") for name in WALL_PARTS}


class LineShare(Struct, kw_only=True):
    location: Location
    share: float


class Evaluation(Struct, kw_only=True):
    """Model calls without gradients, and the work between them, in a job that trains."""

    kind: Literal["evaluation", "rollouts"]
    total_us: float
    in_steps_us: float  # the part that every step has, and that step times therefore include
    after_us: float  # the part that follows the last step
    calls: int
    batch_size: int | None
    phase_share: dict[str, float]
    lines: list[LineShare] = []  # shares of `total_us`
    operators: list[Operator] | None = None  # of a few calls


class Segment(Struct, kw_only=True):
    first_step: int
    count: int
    median_us: float | None
    model: str | None
    parameters: int | None = None
    total_us: float | None = None
    operators: list[Operator] | None = None  # of its traced steps, if it is among the costliest


class Throughput(Struct, kw_only=True):
    """While the job steps, so without start-up, idle time and occasional evaluation."""

    samples_per_s: float | None
    tokens_per_s: float | None
    batch_shape: list[int] | None
    samples_per_step: float | None = None


class Serving(Struct, kw_only=True):
    """Each step is one call of the model."""

    calls_per_s: float  # from the first call to the last, idle time included
    mean_concurrency: float  # while any call is in flight
    max_concurrency: int
    threads: int
    p99_us: float | None
