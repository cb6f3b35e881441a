"""Turns the ends of steps into rows of the step log."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Callable
from operator import sub
from typing import NamedTuple

from envprof.capture.phases import DATA, OPTIMIZER, OWN, ThreadClock, current
from envprof.originals import perf_counter_ns, process_time_ns, thread_time_ns
from envprof.store import steps


class Counters:
    """Process-wide columns of the step log that observers keep current. Times are running totals."""

    def __init__(self) -> None:
        self.gc_ns = self.compile_ns = 0
        self.rss_bytes = self.device_allocated_bytes = self.device_reserved_bytes = steps.UNKNOWN


class Mark(NamedTuple):
    """Every clock at one moment."""

    time_ns: int
    thread: ThreadClock
    totals_ns: list[int]
    no_grad_calls: int
    thread_cpu_ns: int
    process_cpu_ns: int
    gc_ns: int
    compile_ns: int


class StepLedger:
    def __init__(
        self,
        started_ns: int,
        on_numbering: Callable[[int, str], None],
        clock: Callable[[], int] = perf_counter_ns,
    ) -> None:
        """`started_ns` is the start of the process on `clock`."""
        self.counters = Counters()
        self.rows: collections.deque[bytes] = collections.deque()
        self.numbering = 0
        self.step: int | None = None  # the step in progress; None until the first activity
        self.schedule_offset = 0
        self.flags = 0  # of the step in progress
        self.thread: ThreadClock | None = None  # the thread that steps
        self.moved = False  # set whenever `step` changes; the reader clears it
        self.started_ns = started_ns
        self._on_numbering = on_numbering
        self._clock = clock
        self._origin: Mark | None = None
        self.began: Mark | None = None  # the step in progress
        self._thread_starts: dict[ThreadClock, Mark] = {}
        self._no_grad_history: collections.deque[int] = collections.deque(maxlen=9)

    def mark(self) -> Mark:
        thread, now_ns, counters = current.thread, self._clock(), self.counters
        totals_ns = thread.totals_ns.copy()
        totals_ns[thread.phase] += now_ns - thread.since_ns
        cpu_ns, all_cpu_ns, calls = thread_time_ns(), process_time_ns(), thread.no_grad_calls
        fields = (now_ns, thread, totals_ns, calls, cpu_ns, all_cpu_ns, counters.gc_ns, counters.compile_ns)
        return tuple.__new__(Mark, fields)  # the constructor is one more Python function

    def take_work(self) -> bool:
        worked, current.thread.worked = current.thread.worked, False
        return worked

    def worked_since(self, mark: Mark | None) -> bool:
        thread = current.thread
        if mark is None:
            return thread.worked
        return mark.thread is not thread or mark.totals_ns[DATA:OPTIMIZER] != thread.totals_ns[DATA:OPTIMIZER]

    def begin(self) -> None:
        """The job's first activity begins step 0."""
        self._origin = self.mark()
        self._begin_at(self._origin, 0)

    def restart(self, *, from_origin: bool) -> None:
        if self.step:
            self.numbering += 1
        self.step = None
        self.schedule_offset = 0
        self.moved = True
        self._thread_starts.clear()
        if from_origin and self._origin:
            self._begin_at(self._origin, 0)

    def begin_again(self) -> None:
        """Leaves what envprof has just done between two steps out of both."""
        self.began = self.mark()

    def restart_schedule(self) -> None:
        self.schedule_offset = self.step or 0

    def end_step(self, mark: Mark, source: str) -> None:
        if self.step is None or self.began is None:
            # Nothing marked its beginning, as when `envprof.step()` is the job's only hook.
            self.step, self.began = 0, mark._replace(time_ns=self.started_ns)
        index, start = self.step, self.began
        if index == 0:
            self._on_numbering(self.numbering, source)
        self.rows.append(self._row(index, start, mark))
        self._begin_at(mark, index + 1)

    def evaluation_flag(self, no_grad_calls: int) -> int:
        """Called once for each step, in order. A teacher model in every step is no evaluation."""
        history = self._no_grad_history
        unusual = no_grad_calls > 0 and len(history) > 0 and no_grad_calls > statistics.median_low(history)
        history.append(no_grad_calls)
        return steps.EVALUATION if unusual else 0

    def _begin_at(self, mark: Mark, index: int) -> None:
        if self.began and self.began.thread is not mark.thread and self.step is not None:
            if len(self._thread_starts) > 1024:
                self._thread_starts.clear()
            self._thread_starts[self.began.thread] = self.began
        self.began = mark
        self.thread = mark.thread
        self.step = index
        self.flags = 0 if index else steps.FIRST
        self.moved = True

    def _row(self, index: int, start: Mark, end: Mark) -> bytes:
        # Phases are those of the thread that ended the step, since that thread last began one.
        own_start = start if start.thread is end.thread else self._thread_starts.get(end.thread)
        own_start = own_start or start._replace(totals_ns=[0] * (OWN + 1), no_grad_calls=0, thread_cpu_ns=0)
        _, data_ns, forward_ns, backward_ns, optimizer_ns, own_ns = map(
            sub, end.totals_ns, own_start.totals_ns
        )
        duration_ns = max(end.time_ns - start.time_ns - own_ns, 0)
        phases_ns = [data_ns, forward_ns, backward_ns, optimizer_ns]
        if (total_ns := data_ns + forward_ns + backward_ns + optimizer_ns) > duration_ns:
            # Threads that take turns to end steps overlap.
            phases_ns = [phase_ns * duration_ns // total_ns for phase_ns in phases_ns]
        flags = self.flags if index else self.flags | steps.FIRST
        flags |= self.evaluation_flag(end.no_grad_calls - own_start.no_grad_calls)
        counters = self.counters
        return steps.pack_row(
            self.numbering,
            flags,
            index,
            index,
            1,
            start.time_ns - self.started_ns,
            duration_ns,
            *phases_ns,
            max(end.thread_cpu_ns - own_start.thread_cpu_ns, 0),  # see `cpu_clocks`
            max(end.process_cpu_ns - start.process_cpu_ns, 0),
            end.gc_ns - start.gc_ns,
            end.compile_ns - start.compile_ns,
            counters.rss_bytes,
            counters.device_allocated_bytes,
            counters.device_reserved_bytes,
        )
