"""The peak rates of known accelerators. They are for dense tensors, and none is ever guessed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from envprof import units
from envprof.store.roof import CpuRoof, DeviceModel


class Roof(NamedTuple):
    source: str
    flops_per_s: Mapping[str, float]  # by dtype, and "tf32"
    bytes_per_s: float | None
    units: int | None = None  # the device's multiprocessors

    def peak(self, dtype: str | None, *, uses_tf32: bool = False) -> float | None:
        name = "tf32" if uses_tf32 and dtype == "float32" and "tf32" in self.flops_per_s else dtype
        return self.flops_per_s.get(name or "", self.flops_per_s.get("any"))


class _Known(NamedTuple):
    name: str
    pattern: str
    capability: tuple[int, int]  # on AMD, the gfx version
    units: int
    tera_flops: tuple[float, float | None, float, float | None]  # float32, TF32, half precision, float8
    giga_bytes: float
    least_memory_bytes: float = 0
    has_bfloat16: bool = True


# Cut-down and partitioned devices have the name but not the multiprocessors, and so match no row.
_KNOWN = (
    _Known("V100 PCIe", r"V100-PCIE", (7, 0), 80, (14, None, 112, None), 900, has_bfloat16=False),
    _Known("V100", r"V100-(SXM2|DGXS)", (7, 0), 80, (15.7, None, 125, None), 900, has_bfloat16=False),
    _Known("T4", r"\bT4\b", (7, 5), 40, (8.1, None, 65, None), 300, has_bfloat16=False),
    _Known("A10", r"\bA10\b", (8, 6), 72, (31.2, 62.5, 125, None), 600),
    _Known("A100 80 GB PCIe", r"\bA100\b.*PCIe", (8, 0), 108, (19.5, 156, 312, None), 1935, 70e9),
    _Known("A100 80 GB", r"\bA100\b", (8, 0), 108, (19.5, 156, 312, None), 2039, 70e9),
    _Known("A100 40 GB", r"\bA100\b", (8, 0), 108, (19.5, 156, 312, None), 1555),
    _Known("L4", r"\bL4\b", (8, 9), 58, (30.3, 60, 121, 242), 300),
    _Known("L40S", r"\bL40S\b", (8, 9), 142, (91.6, 183, 362, 733), 864),
    _Known("H100 PCIe", r"\bH100\b.*PCIe", (9, 0), 114, (51.2, 378, 756, 1513), 2000),
    _Known("H100 SXM", r"\bH100\b(?!.*NVL)", (9, 0), 132, (67, 495, 989, 1979), 3350),
    _Known("H200 SXM", r"\bH200\b(?!.*NVL)", (9, 0), 132, (67, 495, 989, 1979), 4800),
    _Known("B200", r"\bB200\b", (10, 0), 148, (80, 1125, 2250, 4500), 8000),
    _Known("RTX 3090", r"RTX 3090$", (8, 6), 82, (35.6, 35.6, 71, None), 936),
    _Known("RTX 4090", r"RTX 4090$", (8, 9), 128, (82.6, 82.6, 165.2, 330.3), 1008),
    _Known("MI210", r"\bMI210\b", (9, 0), 104, (45.3, None, 181, None), 1600),
    # ROCm has called an MI250's die by this name.
    _Known("MI250, one die", r"\bMI250\b|^AMD Radeon Graphics$", (9, 0), 104, (45.3, None, 181, None), 1640),
    _Known("MI300X", r"\bMI300X\b", (9, 4), 304, (163.4, 653.7, 1307.4, 2614.9), 5300),
)


def of_device(model: DeviceModel | None) -> Roof | None:
    if model is None:
        return None
    for known in _KNOWN:
        is_alike = (model.major, model.minor) == known.capability and model.units == known.units
        has_name = re.search(known.pattern, model.name, re.IGNORECASE)
        if is_alike and has_name and model.memory_bytes >= known.least_memory_bytes:
            single, tf32, half, eighth = known.tera_flops
            rates = {
                "float32": single,
                "tf32": tf32,
                "float16": half,
                "bfloat16": half if known.has_bfloat16 else None,
                "float8": eighth,
            }
            flops = {name: rate * 1e12 for name, rate in rates.items() if rate}
            return Roof(f"table: {known.name}", flops, known.giga_bytes * 1e9, known.units)
    return None


def of_cpu(measured: CpuRoof | None, threads: int) -> Roof | None:
    """Half precision is held against float32's peak, which is what the job could have had."""
    if measured is None or not measured.flops_per_s > 0 or not measured.bytes_per_s > 0:
        return None
    peak = measured.flops_per_s * threads
    rates = {"any": peak, "float64": peak / 2}
    return Roof(f"measured: {units.counted(threads, 'thread')}", rates, measured.bytes_per_s * threads)


def overridden(roof: Roof | None, peak_flops: object) -> Roof | None:
    if not isinstance(peak_flops, int | float) or peak_flops <= 0:
        return roof
    given = Roof("peak_flops", {"any": float(peak_flops)}, None)
    return given._replace(bytes_per_s=roof.bytes_per_s, units=roof.units) if roof else given
