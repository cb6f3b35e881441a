"""What is stored of the hardware's limits."""

from __future__ import annotations

from msgspec import Struct

SNAPSHOT = "cpu-roof"


class CpuRoof(Struct, kw_only=True):
    """The peak rates of one thread."""

    flops_per_s: float  # in float32 products
    bytes_per_s: float


class DeviceModel(Struct, kw_only=True):
    name: str
    major: int
    minor: int
    units: int  # multiprocessors, or compute units
    memory_bytes: int
