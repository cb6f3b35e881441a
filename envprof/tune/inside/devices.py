"""The device that the job has started, if any. Nothing here starts one."""

from __future__ import annotations

from typing import Any

import torch

_ROOM_FACTOR = 1.5
_CONTEXT_BYTES = 1e9  # what a process takes on a device beside its tensors


def _in_use() -> Any:
    modules = (getattr(torch, name, None) for name in ("cuda", "xpu", "npu"))
    return next((module for module in modules if module and module.is_initialized()), None)


def synchronize() -> None:
    if device := _in_use():
        device.synchronize()


def peak_bytes() -> int | None:
    try:
        return int(device.max_memory_allocated()) if (device := _in_use()) else None
    except RuntimeError:  # a pluggable allocator keeps no statistics
        return None


def has_room_for_another() -> bool:
    if not (device := _in_use()):
        return True
    try:
        return bool(device.mem_get_info()[0] > _ROOM_FACTOR * device.max_memory_reserved() + _CONTEXT_BYTES)
    except (RuntimeError, AttributeError):
        return False
