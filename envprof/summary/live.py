"""What a process says about itself for the sake of its peers, and about a job that is still running."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from envprof.summary.findings import Location

WindowCause = Literal["capture", "capture_slow"]


class Line(Struct, kw_only=True):
    chain: list[Location]  # the user's calls, outermost first
    phase: str
    step_us: float


class Pace(Struct, kw_only=True):
    """A mean step of one rank, split into its own work and its waits for the others."""

    # clocks: all typical steps, on the host. trace: the collectives of the recorded steps.
    source: Literal["clocks", "trace"]
    steps: int
    step_us: float
    waiting_us: float
    waiting_error_us: float = 0.0  # the standard error of the part that samples gave
    queued_us: float = 0.0  # ready to run, but without a core
    on_core_us: float = 0.0
    own_us: dict[str, float]  # by phase, with the time queued
    lines: list[Line] = field(default_factory=list)  # where its own time goes
    waits_at: list[Location] = field(default_factory=list)  # the user's lines that mostly wait
    point_to_point: bool = False  # it sends or receives, as a pipeline stage does


class Thread(Struct, kw_only=True):
    name: str
    chain: list[Location]  # the user's calls, outermost first
    innermost: Location


class Hang(Struct, kw_only=True):
    """The process has gone without a step for far longer than usual, and has not come back."""

    step: int
    length_us: float
    phase: str | None = None
    collective: str | None = None  # in which it waits for other ranks
    threads: list[Thread] = field(default_factory=list)  # the one that steps first; empty if it is silent
    stacks: str | None = None  # a file in the process's folder


class OperatorChange(Struct, kw_only=True):
    """In one step: self time on the device if there is one, else on the host."""

    name: str
    before_us: float
    after_us: float
    change_us: float
    calls_before: float | None
    calls_after: float | None


class Comparison(Struct, kw_only=True):
    """A window outside the schedule, against the healthy one."""

    window: str
    cause: WindowCause
    steps: list[int]
    healthy_window: str
    healthy_steps: list[int]
    step_us: float
    healthy_step_us: float
    operators: list[OperatorChange]  # the largest changes first


class Live(Struct, kw_only=True):
    pace: Pace | None = None
    hang: Hang | None = None
    comparisons: list[Comparison] = field(default_factory=list)
