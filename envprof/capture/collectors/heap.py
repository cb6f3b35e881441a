"""Gives back the free memory that a window strands in the heap.

The profiler keeps small blocks for each operator, and they come to lie between the job's tensors. glibc does
not reuse a freed tensor's place for the next of the same size, which needs room to be aligned, so without
this a window would grow by every tensor that the job makes.
"""

from __future__ import annotations

import ctypes
import sys

from envprof.capture.context import Collector
from envprof.capture.runtime.memory import resident_bytes
from envprof.store.records import WindowKind

_MAX_STRANDED_BYTES = 64 * 2**20
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


class HeapTrimmer(Collector):
    """It acts only above the most that the job is known to need, so that it seldom slows a recorded step."""

    def __init__(self) -> None:
        self._needed_bytes = 0
        self._trimmed = False

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._needed_bytes = max(self._needed_bytes, resident_bytes() or 0)

    def window_tick(self) -> None:
        limit_bytes = self._needed_bytes + _MAX_STRANDED_BYTES
        if _trim and self._needed_bytes and (resident_bytes() or 0) > limit_bytes:
            _trim(ctypes.c_size_t(0))
            self._needed_bytes, self._trimmed = max(self._needed_bytes, resident_bytes() or 0), True

    def window_closing(self) -> None:
        if _trim and self._trimmed:  # or what is stranded now would count as needed in the next window
            _trim(ctypes.c_size_t(0))
        self._trimmed = False
