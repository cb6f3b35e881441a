"""Regions, and what the other profilers and the device's own clock recorded."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

RegionKind = Literal["phase", "region"]


class Region(Struct, kw_only=True):
    name: str
    calls: int
    mean_us: float
    total_us: float
    share: float | None
    kind: RegionKind = "region"
    median_us: float | None = None
    p95_us: float | None = None
    p99_us: float | None = None
    max_us: float | None = None


class Function(Struct, kw_only=True):
    """A Python function, or a built-in one with no file, as cProfile saw it inside a phase or region."""

    region: str
    kind: RegionKind
    name: str
    file: str | None
    line: int | None
    calls: int
    self_us: float
    total_us: float


class DevicePhase(Struct, kw_only=True):
    """A phase timed to completion on the device, beside the time that the host took to dispatch it."""

    name: str
    steps: int
    mean_us: float
    share: float
    host_share: float | None


class DeviceMemory(Struct, kw_only=True):
    index: int
    allocated_bytes: int
    reserved_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int


class KernelCounter(Struct, kw_only=True):
    """A hardware counter, under the vendor's name for it."""

    kernel: str
    name: str
    calls: int
    mean: float


class Profiles(Struct, kw_only=True):
    functions: list[Function] | None = None
    user_summary: str | None = None
    device_phases: list[DevicePhase] | None = None
    device_memory: DeviceMemory | None = None
    kernel_counters: list[KernelCounter] | None = None
