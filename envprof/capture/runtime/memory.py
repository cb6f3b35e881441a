"""The process's resident memory."""

from __future__ import annotations

import contextlib
import math
import mmap
import re
import sys

import psutil

from envprof.capture.ledger import Counters
from envprof.capture.observer import Observer
from envprof.capture.observers.causes import procfs
from envprof.originals import open, time

if sys.platform == "darwin":
    import resource

_TICKS_PER_READING = 5
_LONGEST_GAP_S = 1.2


class HostMemory(Observer):
    skips_steps = True

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._ticks = 0
        self._read_s = -math.inf

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks >= _TICKS_PER_READING or time.monotonic() - self._read_s >= _LONGEST_GAP_S:
            self._read()

    def step_began(self, step: int | None) -> None:
        if step:  # often at first, so that a short run has enough readings to show a trend
            self._read()

    def _read(self) -> None:
        self._ticks, self._read_s = 0, time.monotonic()
        self._counters.rss_bytes = resident_bytes() or self._counters.rss_bytes


def resident_bytes() -> int | None:
    if sys.platform == "linux":
        pages = procfs.numbers(b"/proc/self/statm")  # None if the job is out of descriptors
        return pages[1] * mmap.PAGESIZE if pages else None
    with contextlib.suppress(OSError, psutil.Error):
        return psutil.Process().memory_info().rss
    return None


def peak_bytes() -> int | None:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage would give the peak of whatever program this process was before exec.
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"VmHWM:\s*(\d+) kB", status.read()):
            return int(found[1]) * 1024
    return None
