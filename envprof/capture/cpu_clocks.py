"""CPU clocks for short steps, which share a reading: its two system calls cost as much as a whole hook.

A step that could be a stall always ends with a reading, and totals over steps stay those of the clocks.
"""

from __future__ import annotations

from envprof.store.steps import ROW

SHORT_NS = 20_000_000
READING_GAP_NS = 100_000_000
UNREAD = 0

_DURATION, _THREAD, _PROCESS = map(
    (ROW.names or ()).index, ("duration_ns", "thread_cpu_ns", "process_cpu_ns")
)


class CpuClocks:
    def __init__(self) -> None:
        self._rates: tuple[float, float] | None = None  # CPU time for wall time, in the latest short steps
        self.begin(0, 0)

    @property
    def can_fill(self) -> bool:
        return self._rates is not None

    def begin(self, thread_ns: int, process_ns: int) -> None:
        self.thread_ns, self.process_ns = thread_ns, process_ns  # as far as steps have been given them
        self._read = thread_ns, process_ns
        self._since_read_ns = 0

    def fill(self, rows: list[list[int]]) -> None:
        """Turns the next rows' readings of the clocks, or `UNREAD`, into the CPU times of their steps."""
        unread: list[list[int]] = []
        for row in rows:
            if row[_THREAD] == UNREAD:
                unread.append(row)
                continue
            read = row[_THREAD], row[_PROCESS]
            span_ns = self._since_read_ns + sum([found[_DURATION] for found in unread]) + row[_DURATION]
            if row[_DURATION] < SHORT_NS and span_ns:
                self._rates = (read[0] - self._read[0]) / span_ns, (read[1] - self._read[1]) / span_ns
            if unread:
                self._estimate(unread)
                unread = []
            # An estimate may have run ahead.
            row[_THREAD], row[_PROCESS] = max(read[0] - self.thread_ns, 0), max(read[1] - self.process_ns, 0)
            self.thread_ns += row[_THREAD]
            self.process_ns += row[_PROCESS]
            self._read, self._since_read_ns = read, 0
        if unread:
            self._estimate(unread)
            self._since_read_ns += sum([found[_DURATION] for found in unread])

    def expected_after(self, elapsed_ns: int) -> tuple[int, int]:
        """The clocks, this long after the last row's end."""
        assert self._rates
        thread_rate, process_rate = self._rates
        return self.thread_ns + int(elapsed_ns * thread_rate), self.process_ns + int(
            elapsed_ns * process_rate
        )

    def _estimate(self, rows: list[list[int]]) -> None:
        assert self._rates
        thread_rate, process_rate = self._rates
        for row in rows:
            row[_THREAD] = thread_ns = int(row[_DURATION] * thread_rate)
            row[_PROCESS] = process_ns = int(row[_DURATION] * process_rate)
            self.thread_ns += thread_ns
            self.process_ns += process_ns
