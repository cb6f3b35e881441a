"""The parts of a summary that come from traces."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

OperatorKind = Literal["operator", "range", "runtime"]


class Operator(Struct, kw_only=True):
    name: str
    calls: int
    self_cpu_us: float
    total_cpu_us: float
    self_device_us: float | None = None
    total_device_us: float | None = None
    flops: int | None = None
    kind: OperatorKind = "operator"


class Kernel(Struct, kw_only=True):
    name: str
    calls: int
    total_us: float


class Copy(Struct, kw_only=True):
    name: str
    calls: int
    total_us: float
    size_bytes: int | None = None


class IdleCauses(Struct, kw_only=True):
    """The parts of a device's idle time."""

    host_us: float
    other_stream_us: float
    between_kernels_us: float
    unknown_us: float


class LaunchDelay(Struct, kw_only=True):
    """From the end of a launch call to the start of its work on the device."""

    count: int
    mean_us: float
    median_us: float
    p95_us: float
    max_us: float


class Device(Struct, kw_only=True):
    index: int
    span_us: float
    busy_us: float
    idle_us: float
    compute_us: float
    communication_us: float
    overlap_us: float
    memory_us: float | None = None
    events: int | None = None
    opening_wait_us: float | None = None  # of `communication_us`: for ranks that began to record later
    earlier_wait_us: float | None = None  # of `idle_us`: the host awaited work from before the trace
    idle_causes: IdleCauses | None = None
    launch_delay: LaunchDelay | None = None
    kernels: list[Kernel] | None  # None in a large run's summary, but for its notable ranks
    copies: list[Copy] = []


class Synchronisation(Struct, kw_only=True):
    """Runtime calls in which the host waited for a device, by the operator that made them."""

    name: str
    operator: str | None
    calls: int
    total_us: float


class TraceStep(Struct, kw_only=True):
    number: int
    duration_us: float


class TraceDetail(Struct, kw_only=True):
    """What a process's traces hold beyond its operators and devices."""

    events: int
    steps: list[TraceStep] = []
    launches: int = 0
    mean_launch_us: float | None = None  # on the host
    graph_launches: int = 0
    launches_without_kernel: int = 0
    kernels_without_launch: int = 0
    unattributed_device_us: float | None = None
    synchronisations: list[Synchronisation] = []
