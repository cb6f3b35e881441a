"""What `envprof tune` found: the model of its JSON."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envprof.summary.findings import Location

# The fixes that it can try. Among equally promising ones, this is their order.
FIX_IDS = (
    "anomaly-off",
    "fused-optimizer",
    "foreach-optimizer",
    "persistent-workers",
    "loader-workers",
    "prefetch",
    "pin-memory",
    "threads",
    "flush-denormals",
    "freeze-gc",
    "channels-last",
    "cudnn-benchmark",
    "tf32",
    "autocast",
    "compile",
)
MIN_GAIN = 1.05

Verdict = Literal["gain", "no-gain", "slower", "inconclusive", "failed", "not-tried"]
Results = Literal["identical", "close", "changed", "unknown"]


class Edit(Struct, kw_only=True, frozen=True):
    """What keeps a fix. A variable to set, or a call to make at the start, has no location."""

    change: str
    location: Location | None = None


class Trial(Struct, kw_only=True):
    fix: str  # an id, or "together"
    fixes: list[str]
    verdict: Verdict
    speedup: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    results: Results = "unknown"
    reason: str | None = None  # why it failed, was not tried, or was cut short
    edit: Edit | None = None
    runs: int = 0  # of each side
    steps: int = 0  # that were timed on each side
    step_us: float | None = None
    baseline_step_us: float | None = None
    extra_startup_us: float | None = None  # compilation included
    payback_steps: int | None = None
    memory_ratio: float | None = None  # of the peaks
    raises_memory: bool = False


class Untuned(Struct, kw_only=True):
    """The job as it is."""

    step_us: float  # the mean
    samples_per_s: float | None
    startup_us: float  # up to the end of the first step
    steps: int  # that a run is given
    step_source: str | None
    ranks: int
    device: str
    compared: Literal["loss", "outputs"] | None


class Best(Struct, kw_only=True):
    fixes: list[str]
    speedup: float
    interval: tuple[float, float]


class Tuning(Struct, kw_only=True):
    baseline: Untuned | None = None
    trials: list[Trial] = []
    best: Best | None = None
    allows_changes: bool = False  # `best` may hold fixes that change the results
    interrupted: bool = False
