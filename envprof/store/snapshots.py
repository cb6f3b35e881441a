"""The files of running totals in a process's folder. Each has a bounded size, and is replaced whole."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from envprof.store.roof import DeviceModel
from envprof.store.samples import Frame
from envprof.summary.profiles import RegionKind

PROBES = "probes"
LOADERS = "loader-use"
RECOMPILES = "recompiles"
MACHINE = "machine"
CHILDREN_COST = "children-cost"  # pairs of a step and what envprof cost forked children in it, in nanoseconds


class LineTime(Struct, array_like=True):
    """The time on one line of the user's code, with the libraries that it called."""

    chain: tuple[Frame, ...]  # the user's frames, outermost first
    phase: str
    python_ns: int
    torch_ns: int
    array_ns: int  # operators such as `a @ b`, which fire no event: torch's or another library's
    events: int  # each made the line look a little slower
    runs: int  # 0 for a line that holds the whole loop, such as a trainer's `fit()`


class Kept(Struct, kw_only=True):
    """A line that adds to a list. Sizes are those of its newest entry."""

    chain: tuple[Frame, ...]
    entries: int
    host_bytes: float
    device_bytes: float
    has_graph: bool


class Probe(Struct, kw_only=True):
    """One traced step, or one fetch traced in a DataLoader worker."""

    lines: list[LineTime]
    usual_ns: dict[str, int]  # each traced phase's time in the steps before; empty for a worker
    out_of_events: bool
    met_compiled_code: bool
    step: int | None = None
    # The share of a worker's fetch in which it was blocked, other than for a core.
    blocked_share: float | None = None
    kept: list[Kept] = field(default_factory=list)


class Probes(Struct, kw_only=True):
    steps: list[Probe]
    workers: list[Probe]


class Loader(Struct, kw_only=True):
    dataset: str
    batch_size: int | None
    workers: int
    persistent_workers: bool
    fetches: int = 0
    steps: int = 0  # in which it was asked for a batch
    passes: int = 0
    restarts_ns: int = 0  # in ending passes, and in starting the next up to its first batch
    in_memory: bool = False  # it indexes tensors or arrays for each row, and stacks the rows
    chain: tuple[Frame, ...] = ()  # where a pass began


class Loaders(Struct, kw_only=True):
    loaders: list[Loader]
    epoch_steps: list[int]  # the latest steps in which a pass over a loader began


class Recompile(Struct, kw_only=True):
    step: int
    frame_id: int  # dynamo's number for the function
    duration_ns: int
    chain: tuple[Frame, ...]
    function: str | None
    reason: str | None


class Machine(Struct, kw_only=True):
    """Times run from the end of step 0. What this system does not tell is None."""

    cores: float  # that the process may use
    threads: int | None  # torch's, for one operator
    local_ranks: int
    watched_ns: int
    queued_ns: int | None  # the time that the stepping thread was ready to run but had no core
    throttled_share: float | None  # of the periods of the cgroup's CPU quota
    long_queues: list[tuple[int, int]]  # step, nanoseconds
    memory_left_bytes: int | None
    memory_limited: bool  # by a cgroup rather than by the machine
    device_memory_bytes: int | None
    device_name: str | None = None
    device_model: DeviceModel | None = None
    device: str | None = None  # the type that the job computes on, whichever the options name
    ranks_on_cores: int | None = None  # those of `local_ranks` that share `cores`

    @property
    def cores_for_rank(self) -> float:
        return self.cores / max(self.ranks_on_cores or self.local_ranks, 1)


REGIONS = "regions"
DEVICE_PHASES = "device-phases"
DEVICE_STEPS = "device-steps"
DEVICE_MEMORY = "device-memory"
USER_SUMMARY = "user-summary"
# Files of a window.
FUNCTIONS = "functions.json"
ASCEND_KERNELS = "kernel_details.csv"

STEP_PHASES = ("other", "data", "forward", "backward", "optimizer")
BINS_PER_DOUBLING = 32  # a bin's middle is within 1.1% of every duration in it


class Histogram(Protocol):
    total_ns: int
    min_ns: int
    max_ns: int
    bins: dict[int, int]


def add_duration(histogram: Histogram, duration_ns: int) -> None:
    histogram.min_ns = min(histogram.min_ns, duration_ns) if histogram.bins else duration_ns
    histogram.max_ns = max(histogram.max_ns, duration_ns)
    histogram.total_ns += duration_ns
    which = int(math.log2(duration_ns or 1) * BINS_PER_DOUBLING)
    histogram.bins[which] = histogram.bins.get(which, 0) + 1


def add_durations(histogram: Histogram, durations_ns: NDArray[np.int64]) -> None:
    """As `add_duration`, and far cheaper for many."""
    if len(durations_ns):
        least_ns = int(durations_ns.min())
        histogram.min_ns = min(histogram.min_ns, least_ns) if histogram.bins else least_ns
        histogram.max_ns = max(histogram.max_ns, int(durations_ns.max()))
        histogram.total_ns += int(durations_ns.sum())
        calls = np.bincount((np.log2(np.maximum(durations_ns, 1)) * BINS_PER_DOUBLING).astype(np.int64))
        for which in np.flatnonzero(calls).tolist():
            histogram.bins[which] = histogram.bins.get(which, 0) + int(calls[which])


class RegionTotals(Struct):
    name: str
    kind: RegionKind
    total_ns: int
    in_steps_ns: int
    min_ns: int
    max_ns: int
    bins: dict[int, int]  # floor(log2(nanoseconds) * BINS_PER_DOUBLING) -> calls


class Regions(Struct):
    steps_ns: int  # the time in the steps after step 0 that had ended
    process_ns: int
    totals: list[RegionTotals]


class FunctionTotals(Struct, array_like=True):
    file: str  # "~" for a built-in function, as in pstats
    line: int
    name: str
    calls: int
    self_ns: int
    total_ns: int


class RegionFunctions(Struct):
    name: str
    kind: RegionKind
    file: str  # the .prof file beside this one
    functions: list[FunctionTotals]


class DevicePhases(Struct):
    """The sum over the steps of one numbering that have the same flags."""

    numbering: int
    flags: int
    steps: int
    phases_ns: dict[str, int]


class DeviceStep(Struct, array_like=True):
    """A step that was timed with device events. The lists follow `STEP_PHASES`."""

    numbering: int
    index: int
    flags: int
    weight: int  # how many steps it stands for
    backlog_ns: int  # the furthest that the device was known to be behind the host
    host_ns: list[int]
    device_ns: list[int]
    idle_ns: list[int]  # at most; exact for a phase that launches nothing

    @classmethod
    def blank(cls, numbering: int, index: int, weight: int) -> DeviceStep:
        return cls(numbering, index, 0, weight, 0, *([0] * len(STEP_PHASES) for _ in range(3)))


LOADER_WAITS = "loader-waits"
PARALLELISM = "parallelism"  # a summary.detail.Parallelism
# Written by the analysis.
FOLDED = "stacks.folded"
FOLDED_DEVICE = "stacks-device.folded"


class LoaderSettings(Struct, frozen=True):
    name: str
    batch_size: int | None
    num_workers: int
    prefetch_factor: int | None
    pin_memory: bool
    persistent_workers: bool


class LoaderWaits(Struct):
    settings: LoaderSettings
    bins: dict[int, int]  # of the waits, as in `RegionTotals`
    passes: int = 0
    first_batches: int = 0
    first_batches_ns: int = 0
    starved: int | None = None
    total_ns: int = 0
    min_ns: int = 0
    max_ns: int = 0


NOISE = "noise"


class Mark(Struct, array_like=True, gc=False):
    """Taken as a step began."""

    step: int
    queued_ns: int | None  # the time so far that the stepping thread was ready to run but had no core
    calibration_ns: int  # the time for a fixed piece of work


class Noise(Struct, kw_only=True):
    """From the end of step 0 to the end of the process. What this system does not tell is None."""

    watched_ns: int
    helpers_queued_ns: int | None  # the time that the other threads were ready to run but had no core
    stolen_share: float | None  # the share of the cores' busy time that the hypervisor gave to other guests
    neighbours_share: float | None  # the share of the cores' time that other programs used
    marks: list[Mark]


BACKWARD = "backward"
PAUSE = "pause"


class BackwardTime(Struct, array_like=True):
    """The backward passes of the steps with these flags."""

    flags: int
    wall_ns: int = 0
    blocked_ns: int = 0  # the thread neither ran nor was ready to


class Thread(Struct, kw_only=True):
    name: str
    frames: list[Frame]  # outermost first


class Pause(Struct, kw_only=True):
    """The latest time that the process went without a step for far longer than usual."""

    step: int
    phase: str
    length_ns: int
    over: bool
    threads: list[Thread]  # as last seen, with the one that steps first
    library_paths: list[str]
    stacks_file: str  # in the process's folder
    user_paths: list[str] = field(default_factory=list)


def length_of_hang_s(usual_step_s: float, longest_pause_s: float, least_s: float) -> float:
    """How long a pause must be to count as a hang. That includes twice the longest pause so far."""
    return max(least_s, 10 * usual_step_s, 2 * longest_pause_s)
