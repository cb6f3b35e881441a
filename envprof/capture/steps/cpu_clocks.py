"""CPU times for short steps, which share one reading, since its two system calls cost as much as a hook.

A step that could be a stall always ends with a reading, and totals over steps stay those of the clocks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy

from envprof.capture.steps.rows import ClockReading

SHORT_NS = 20_000_000
READING_GAP_NS = 100_000_000
UNREAD = 0


class CpuClocks:
    """Fills in the CPU times of readings in which they are `UNREAD`."""

    def __init__(self) -> None:
        self.can_estimate = False
        self._thread_rate = self._process_rate = 0.0  # CPU time for wall time, in the latest short steps

    def begin(self, reading: ClockReading) -> None:
        self._last = self._last_read = reading  # the second has no estimate in it

    def complete(self, ends: Sequence[ClockReading], later: Iterable[ClockReading]) -> None:
        """Takes the ends of consecutive steps, and moments in the step after them.

        Where it can, it estimates from the next true reading.
        """
        first = 0
        for position, read in enumerate(ends):
            if read.thread_cpu_ns != UNREAD:
                began, before = ends[position - 1] if position else self._last, self._last_read
                if read.time_ns - began.time_ns < SHORT_NS and (span_ns := read.time_ns - before.time_ns):
                    self._thread_rate = (read.thread_cpu_ns - before.thread_cpu_ns) / span_ns
                    self._process_rate = (read.process_cpu_ns - before.process_cpu_ns) / span_ns
                    self.can_estimate = True
                self._last_read = copy(read)
                self._last, first = self._follow(ends[first : position + 1]), position + 1
        self._last = self._follow(ends[first:])
        for reading in later:
            self._follow([reading])

    def _follow(self, readings: Iterable[ClockReading]) -> ClockReading:
        """Fills in readings that follow the last step's end, and returns the last of them."""
        last = self._last
        for reading in readings:
            if reading.thread_cpu_ns == UNREAD:
                elapsed_ns = reading.time_ns - last.time_ns
                reading.thread_cpu_ns = last.thread_cpu_ns + int(elapsed_ns * self._thread_rate)
                reading.process_cpu_ns = last.process_cpu_ns + int(elapsed_ns * self._process_rate)
            else:  # an earlier estimate may have run ahead
                reading.thread_cpu_ns = max(reading.thread_cpu_ns, last.thread_cpu_ns)
                reading.process_cpu_ns = max(reading.process_cpu_ns, last.process_cpu_ns)
            last = reading
        return last
