"""What `envprof compare` found. Changes are fractions of the base: 0.1 is 10% slower. Unknown is None."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envprof.messages import Message
from envprof.summary.findings import Location
from envprof.summary.run import FORMAT_VERSION

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Gate = Literal["passed", "failed", "undecided"]
CauseKind = Literal["running", "waiting"]
OperatorKind = Literal[
    "new", "gone", "more-calls", "fewer-calls", "more-flops", "fewer-flops", "slower", "faster"
]


class Change(Struct, kw_only=True):
    """The change in mean step time, with evaluation spread over the steps, that is the job's doing."""

    estimate: float
    low: float
    high: float
    confidence: float  # that the change lies between `low` and `high`


class Side(Struct, kw_only=True):
    """With several runs, times are means over them."""

    path: str
    runs: int
    processes: int  # in one run
    rank: int | None  # of the process that was compared
    steps: int  # that the comparison rests on
    mean_step_us: float | None  # as measured
    median_step_us: float | None
    cpu_step_us: float | None
    waiting_step_us: float | None
    queued_share: float | None  # of the measured time, other programs held its core
    calls_per_step: float | None  # of operators
    flops_per_step: float | None
    peak_memory_bytes: int | None  # of the process with the most
    peak_device_memory_bytes: int | None
    total_us: float | None = None  # of one run
    wall_us: dict[str, float] | None = None  # its parts
    evaluation_step_us: float | None = None  # evaluation and rollouts, spread over the steps
    samples_per_s: float | None = None  # summed over the ranks
    tokens_per_s: float | None = None


class Cause(Struct, kw_only=True):
    """The main part of the change."""

    phases: list[str]  # the largest first; empty if the sides' phases are unknown
    kind: CauseKind | None
    in_stalls: bool  # a few long steps rather than every step
    location: Location | None


class PhaseChange(Struct, kw_only=True):
    name: str
    base_us: float  # in a step, without the time in which other programs held the core
    new_us: float
    base_share: float
    new_share: float
    change: float  # its part of the whole change


class LineChange(Struct, kw_only=True):
    location: Location  # in the new side, unless it is gone from there
    phase: str
    base_us: float | None  # in a step; None if the line was not seen
    new_us: float | None


class OperatorChange(Struct, kw_only=True):
    """For one step, or for the whole recording if it has no steps. Times are on the device, if any."""

    name: str
    kind: OperatorKind
    base_calls: float
    new_calls: float
    base_us: float
    new_us: float
    base_flops: float | None
    new_flops: float | None


class Comparison(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    verdict: Verdict
    limit: float | None = None
    gate: Gate | None = None  # None without a limit
    chance_above_limit: float | None = None
    change: Change | None = None  # None if a side has no steps
    measured_change: float | None = None  # in mean step time, whoever caused it
    per_sample: bool = False  # the batches differ in size, so changes are of the time for a sample
    cause: Cause | None = None
    advice: list[Message] = []  # why it is undecided, and what would settle it
    messages: list[Message] = []  # how the sides differ in other ways than code
    base: Side
    new: Side
    phases: list[PhaseChange] = []
    lines: list[LineChange] = []
    operators: list[OperatorChange] | None = None  # None if they could not be compared
