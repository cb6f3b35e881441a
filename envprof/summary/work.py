"""What goes on inside a step: its costly lines and modules, its use of the hardware, and its memory."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from envprof.summary.findings import Location

Bound = Literal["compute", "memory", "launch"]


class Hotspot(Struct, kw_only=True):
    """All that a line causes, without the user's lines that it calls. Times are means for one step."""

    location: Location
    source: str | None
    share: float  # of the time in steps, evaluation and rollouts
    python_us: float | None  # waits included. These are None for a line that only samples have seen.
    operator_us: float | None
    backward_us: float | None
    device_us: float | None
    phase: str | None = None  # in which it mostly runs


class ModuleClass(Struct, kw_only=True):
    kind: str
    calls: float  # in a step
    share: float  # forward and backward


class OperatorEfficiency(Struct, kw_only=True):
    """Sums over the calls of one operator with one list of input shapes."""

    name: str
    input_shapes: list[list[int]]
    dtype: str | None
    calls: int
    flops: int
    bytes: int
    time_us: float  # on the device, if there is one
    bound: Bound | None
    roof_share: float | None
    wasted_us: float | None = None  # beyond what the roof allows


class Efficiency(Struct, kw_only=True):
    flops_per_step: float | None  # of products, convolutions and attention
    flops_per_s: float | None
    peak_flops_per_s: float | None
    peak_source: str | None
    mfu: float | None
    uncounted_share: float  # of the operators' time, which has no formula
    operators: list[OperatorEfficiency]  # the most wasteful first
    peak_bytes_per_s: float | None = None
    steps: float | None = None  # that the operators' sums are of


class CriticalPath(Struct, kw_only=True):
    """What the traced time on a device waited for, by a replay of its launches and waits."""

    error: float  # of the replay's length against the measured one
    shares: dict[str, float]  # host, compute, communication, copies and launch


class LineBytes(Struct, kw_only=True):
    location: Location
    size_bytes: int


class MemoryByKind(Struct, kw_only=True):
    """Tensors at the peak of a step, on the device if there is one."""

    parameters_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int | None  # None if this torch does not show them
    other_bytes: int | None
    lines: list[LineBytes] = []  # that hold the most activations
    out_of_memory: bool = False  # the figures are of that moment

    def parts_bytes(self) -> dict[str, int]:
        kinds = ("parameters", "gradients", "optimizer", "activations", "other")
        return {kind: getattr(self, f"{kind}_bytes") or 0 for kind in kinds}
