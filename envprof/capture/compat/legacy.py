"""torch's legacy profiler, driven below `profiler_legacy`, where envprof watches for the job's."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import warnings
from typing import Any

import torch

from envprof.capture.compat import names, ranges

_autograd: Any = names.find("_C._autograd")
_NEEDED = (
    "_C._autograd._enable_profiler_legacy",
    "_C._autograd._disable_profiler_legacy",
    "_C._profiler.ProfilerConfig",
    "_C._profiler.ProfilerState.CPU",
    "_C._profiler._ExperimentalConfig",
)

# torch counts FLOPs inside each operator, and warns the job of those that it cannot count.
_FLOPS_FILTER = ("ignore", re.compile("(Failed to|Calculating) .*flops"), UserWarning, None, 0)


def available() -> bool:
    has_module = importlib.util.find_spec("torch.autograd.profiler_legacy") is not None
    return has_module and all(names.find(name) is not None for name in _NEEDED)


def start(*, shapes: bool = False, memory: bool = False, flops: bool = False) -> None:
    """Records this thread, and the threads that torch runs work on for it."""
    native: Any = torch._C._profiler
    arguments = (shapes or flops, memory, False, flops, False, native._ExperimentalConfig())
    _autograd._enable_profiler_legacy(native.ProfilerConfig(native.ProfilerState.CPU, *arguments))


def hide_flops_warnings() -> None:
    """Avoids `filterwarnings`, which would repeat warnings that the job is meant to see only once."""
    filters: Any = warnings.filters
    filters.insert(0, _FLOPS_FILTER)


def restore_warnings() -> None:
    filters: Any = warnings.filters
    with contextlib.suppress(ValueError):
        filters.remove(_FLOPS_FILTER)


def stop() -> list[list[Any]]:
    """The events of each thread, in order."""
    threads: list[list[Any]] = _autograd._disable_profiler_legacy()
    return threads


def ranges_so_far() -> int | None:
    """How many ranges legacy profilers have seen in this process. None on a thread that is being profiled.

    torch numbers ranges from one counter that shows only in events, so this records a range to read it.
    """
    if _autograd._profiler_enabled():
        return None
    start()
    try:
        ranges.close_range(ranges.open_range("count"))
    finally:
        threads = stop()
    return max((int(event.handle()) for events in threads for event in events), default=0)
