"""CPU clocks for short steps, which share a reading: its two system calls cost as much as a whole hook.

A step that could be a stall always ends with a reading, and totals over steps stay those of the clocks.
"""

from __future__ import annotations

from collections.abc import Sequence

SHORT_NS = 20_000_000
READING_GAP_NS = 100_000_000
UNREAD = 0

Clocks = tuple[int, int, int]  # wall time, the thread's CPU time and the process's


class CpuClocks:
    def __init__(self) -> None:
        self._rates: tuple[float, float] | None = None  # CPU time for wall time, in the latest short steps
        self._read = self._last = (0, 0, 0)

    @property
    def can_fill(self) -> bool:
        return self._rates is not None

    def begin(self, read: Clocks) -> None:
        self._read = self._last = read

    def fill(self, ends: Sequence[Clocks]) -> list[Clocks]:
        """The clocks at the ends of the next steps, with those that are `UNREAD` filled in."""
        filled: list[Clocks] = []
        unread_ns: list[int] = []
        began_ns = self._last[0]
        for end in ends:
            time_ns, thread_ns, process_ns = end
            if thread_ns == UNREAD:
                unread_ns.append(time_ns)
            else:
                if time_ns - began_ns < SHORT_NS and (span_ns := time_ns - self._read[0]):
                    self._rates = (
                        (thread_ns - self._read[1]) / span_ns,
                        (process_ns - self._read[2]) / span_ns,
                    )
                filled += map(self._estimate, unread_ns)
                unread_ns.clear()
                self._read = end
                # An estimate may have run ahead.
                self._last = time_ns, max(thread_ns, self._last[1]), max(process_ns, self._last[2])
                filled.append(self._last)
            began_ns = time_ns
        return [*filled, *map(self._estimate, unread_ns)]

    def _estimate(self, time_ns: int) -> Clocks:
        assert self._rates
        (last_ns, thread_ns, process_ns), (thread_rate, process_rate) = self._last, self._rates
        span_ns = time_ns - last_ns
        self._last = time_ns, thread_ns + int(span_ns * thread_rate), process_ns + int(span_ns * process_rate)
        return self._last
