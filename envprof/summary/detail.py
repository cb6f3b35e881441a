"""What the detail options recorded. A part is None unless its option was on, or a foreign trace has it."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class ShapeGroup(Struct, kw_only=True):
    """The calls of one operator with one list of input shapes."""

    name: str
    shapes: str  # as torch writes them: [[4, 8], [8, 16], []]
    calls: int
    self_cpu_us: float
    total_cpu_us: float
    self_device_us: float | None = None
    flops: int | None = None
    flops_per_s: float | None = None


class FlopRate(Struct, kw_only=True):
    name: str
    calls: int
    flops: int
    time_us: float  # of the calls that have a count: on the device if they ran there, else on the host
    flops_per_s: float | None


class OperatorMemory(Struct, kw_only=True):
    """`name` is None outside every operator, where Python lets go of tensors."""

    name: str | None
    allocations: int
    allocated_bytes: int
    freed_bytes: int
    total_allocated_bytes: int | None = None  # with its callees
    peak_bytes: int | None  # the most that one call, with its callees, added at any moment


class LiveBlocks(Struct, kw_only=True):
    """Blocks that were alive at the peak, by where they were allocated."""

    operator: str | None
    module: str | None = None
    file: str | None = None
    line: int | None = None
    blocks: int
    size_bytes: int


class MemorySeries(Struct, kw_only=True):
    """Point `i` is the most that was in use during the `i`th stretch of `point_us` in the peak's window."""

    point_us: float
    in_use_bytes: list[int]


class Memory(Struct, kw_only=True):
    """One device's tensor memory in the recorded steps."""

    device: str  # cpu, cuda:0
    allocated_bytes: int
    freed_bytes: int
    peak_bytes: int
    peak_at_us: float  # from the start of `series`
    earlier_bytes: int | None  # the part of the peak from before the window; on the CPU, unknown and left out
    alive_at_peak: list[LiveBlocks] | None  # the legacy profiler does not tell blocks apart
    operators: list[OperatorMemory]
    series: MemorySeries


class SourceLine(Struct, kw_only=True):
    """Operator time whose innermost line of the user's code was this one."""

    file: str
    line: int
    function: str
    operators: int
    cpu_us: float
    backward_cpu_us: float | None  # of the autograd nodes that the line made
    device_us: float | None = None
    backward_device_us: float | None = None


class Stacks(Struct, kw_only=True):
    lines_are: Literal["exact", "function_starts"]  # torch's own tracer knows only the latter
    lines: list[SourceLine]
    folded: str | None = None  # a path inside the run folder
    folded_device: str | None = None


class ModuleTime(Struct, kw_only=True):
    """Times include the modules below. Each module is followed by its descendants."""

    path: str  # encoder.layers.0.linear1; a model itself is its class name in angle brackets
    kind: str  # the class, or `container` for a module that is never called itself
    model: str | None = None  # the path of its root
    depth: int
    calls: int
    forward_us: float
    backward_us: float | None
    forward_device_us: float | None = None
    backward_device_us: float | None = None


class Loader(Struct, kw_only=True):
    """One DataLoader. The waits leave out each pass's first batch."""

    name: str  # its dataset's class
    batch_size: int | None
    num_workers: int
    prefetch_factor: int | None
    pin_memory: bool
    persistent_workers: bool
    passes: int
    batches: int
    starved: int | None  # fetches that waited for a worker; None without workers
    first_batch_us: float | None  # the mean, from `iter(loader)` on
    wait_total_us: float
    wait_median_us: float | None
    wait_p95_us: float | None
    wait_max_us: float | None


class Collective(Struct, kw_only=True):
    name: str
    group: str | None
    group_size: int | None
    calls: int
    size_bytes: int | None  # of this rank's inputs, in all
    total_us: float | None  # until done, waiting for other ranks included
    host_us: float | None  # in the calls that issued them


class ProcessGroup(Struct, kw_only=True):
    name: str
    description: str | None
    backend: str
    group_size: int
    ranks: str  # 0-3, 8


class DeviceMesh(Struct, kw_only=True):
    device_type: str
    shape: list[int]
    dimensions: list[str] | None


class ParameterGroup(Struct, kw_only=True):
    """The parameters of one model that are laid out alike."""

    model: str
    placement: str  # replicated, flat shard, or a DTensor's placements such as dp=Shard(0)
    example: str
    tensors: int
    elements: int
    local_elements: int
    local_bytes: int


class Strategy(Struct, kw_only=True):
    name: str  # DDP, FSDP, FSDP2, DTensor, DataParallel, ZeRO
    model: str
    settings: dict[str, str | int | float | bool | None]


class Parallelism(Struct, kw_only=True):
    strategies: list[Strategy]
    groups: list[ProcessGroup]
    meshes: list[DeviceMesh]
    parameters: list[ParameterGroup]


class FrameworkTime(Struct, kw_only=True):
    name: str  # a phase, gc or compile
    calls: int
    total_us: float
    max_us: float


class Framework(Struct, kw_only=True):
    """What `profile_framework` put on the timeline of the recorded steps."""

    times: list[FrameworkTime]
    lowest_host_bytes: int | None = None
    highest_host_bytes: int | None = None


class Detail(Struct, kw_only=True):
    shapes: list[ShapeGroup] | None = None
    flops: list[FlopRate] | None = None
    memory: list[Memory] | None = None
    stacks: Stacks | None = None
    modules: list[ModuleTime] | None = None
    loaders: list[Loader] | None = None
    collectives: list[Collective] | None = None
    parallelism: Parallelism | None = None
    framework: Framework | None = None
