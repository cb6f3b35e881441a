"""CPU times for short steps, which share one reading, since its two system calls cost as much as a hook.

A step that could be a stall always ends with a reading, and totals over steps stay those of the clocks.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from envprof.capture.steps.rows import ClockReading

SHORT_NS = 20_000_000
READING_GAP_NS = 100_000_000
UNREAD = 0

_TIME, _THREAD, _PROCESS = map(ClockReading._fields.index, ("time_ns", "thread_cpu_ns", "process_cpu_ns"))


class CpuClocks:
    """Its methods take a `ClockReading`'s fields as a list, in which the CPU clocks may be `UNREAD`."""

    def __init__(self) -> None:
        self.can_estimate = False
        self._thread_rate = self._process_rate = 0.0  # CPU time for wall time, in the latest short steps

    def begin(self, reading: ClockReading) -> None:
        self._last = self._last_read = reading  # the second has no estimate in it

    def complete(self, ends: list[list[Any]]) -> Iterator[ClockReading]:
        """Takes the ends of consecutive steps. Where it can, it estimates from the next true reading."""
        unread: list[list[Any]] = []
        for fields in ends:
            if fields[_THREAD] == UNREAD:
                unread.append(fields)
                continue
            read, before = ClockReading._make(fields), self._last_read
            is_short = read.time_ns - (unread[-1][_TIME] if unread else self._last.time_ns) < SHORT_NS
            if is_short and (span_ns := read.time_ns - before.time_ns):
                self._thread_rate = (read.thread_cpu_ns - before.thread_cpu_ns) / span_ns
                self._process_rate = (read.process_cpu_ns - before.process_cpu_ns) / span_ns
                self.can_estimate = True
            yield from self._follow([*unread, fields])
            unread, self._last_read = [], read
        yield from self._follow(unread)

    def _follow(self, ends: list[list[Any]]) -> Iterator[ClockReading]:
        for fields in ends:
            self._last = self.estimated(fields)
            yield self._last

    def estimated(self, fields: list[Any]) -> ClockReading:
        """For a moment after the last step's end."""
        last = self._last
        if fields[_THREAD] == UNREAD:
            elapsed_ns = fields[_TIME] - last.time_ns
            fields[_THREAD] = last.thread_cpu_ns + int(elapsed_ns * self._thread_rate)
            fields[_PROCESS] = last.process_cpu_ns + int(elapsed_ns * self._process_rate)
        else:  # an earlier estimate may have run ahead
            fields[_THREAD] = max(fields[_THREAD], last.thread_cpu_ns)
            fields[_PROCESS] = max(fields[_PROCESS], last.process_cpu_ns)
        return ClockReading._make(fields)
