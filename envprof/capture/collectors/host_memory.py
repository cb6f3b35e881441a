"""The process's resident memory."""

from __future__ import annotations

import math

from envprof.capture.context import Collector
from envprof.capture.runtime.memory import resident_bytes
from envprof.capture.steps.counters import Counters
from envprof.originals import time

_TICKS_PER_READING = 5
_LONGEST_GAP_S = 1.2


class HostMemory(Collector):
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
