"""The files of regions, of the other profilers and of the device's own clock."""

from __future__ import annotations

from msgspec import Struct

from envprof.summary.profiles import RegionKind

# Snapshots in the process's folder.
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
