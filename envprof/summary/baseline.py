"""What `envprof compare` needs of a process, so that a summary.json is enough as one side."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envprof.summary.findings import Location


class LineCost(Struct, kw_only=True):
    location: Location
    checksum: int | None  # of the line's text, which finds it again after it has moved
    phase: str
    step_us: float
    samples: int | None  # None if a probe timed it


class Baseline(Struct, kw_only=True):
    """Each list has an entry for each of a few consecutive stretches of the run.

    Times are means per step, less the time in which other programs kept the job from a core. What a stalled
    step took beyond the median is in `stalls_us` alone.
    """

    steps: list[int]
    phases_us: dict[str, list[float]]
    waiting_us: list[float] | None = None  # the part of `phases_us` in which the thread was blocked
    stalls_us: list[float]
    stall_phases: dict[str, float] = {}  # shares of the stalls' time
    stall_waiting_share: float | None = None
    cpu_us: float | None = None  # of all the process's threads
    thread_cpu_us: float | None = None  # of the stepping thread alone
    queued_share: float | None = None  # of the measured time, taken out as other programs' doing
    unsure_share: float = 0  # of the rest, at most this much may be their doing too
    phase_blur: float = 0  # what was taken out without knowing its phase, against what remains
    yardstick_us: float | None = None  # the time for a fixed piece of work
    recorded: bool = False  # the steps were slowed by the recording of operators
    # What timed the phases. "dispatch" is the host's clock in a job whose device runs behind it.
    clock: Literal["host", "device", "dispatch"] = "host"
    threads: int | None = None
    batch_size: int | None = None
    workers: int | None = None
    lines: list[LineCost] = []
