"""Turns the ends of steps into rows of the step log."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from envprof.capture.steps.counters import Counters
from envprof.capture.steps.phases import (
    BACKWARD,
    DATA,
    FORWARD,
    MIN_REPEATS,
    OPTIMIZER,
    OWN,
    ThreadClock,
    current,
)
from envprof.originals import perf_counter_ns, process_time_ns, thread_time_ns
from envprof.store import activity, steps


class ClockReading(Struct):
    """Every clock at one moment."""

    time_ns: int
    thread: ThreadClock
    totals_ns: list[int]
    no_grad_calls: int
    thread_cpu_ns: int
    process_cpu_ns: int
    gc_ns: int
    compile_ns: int
    rollout_ns: int = 0


class RowBuilder:
    def __init__(
        self,
        started_ns: int,
        on_numbering: Callable[[int, str], None],
        clock: Callable[[], int] = perf_counter_ns,
    ) -> None:
        """`started_ns` is the start of the process on `clock`."""
        self.counters = Counters()
        self.rows: collections.deque[bytes] = collections.deque()
        self.phase_durations: list[int] = []  # packed as `phases.DURATION_SHIFT` describes
        self.catch_up: Callable[[], None] = lambda: None  # adds the steps that ended on the fast path
        self.numbering = 0
        self.step: int | None = None  # the step in progress; None until the first activity
        self.schedule_offset = 0
        self.flags = 0  # of the step in progress
        self.thread: ThreadClock | None = None  # the thread that steps
        self.moved = False  # set whenever `step` changes; the reader clears it
        self.serves = False  # a step is then one call of the model, and not the time since the last
        self.started_ns = started_ns
        self._idle_ns = self._idle_before_ns = 0  # in the step in progress, and before step 0
        self._on_numbering = on_numbering
        self._clock = clock
        self._origin: ClockReading | None = None
        self.began: ClockReading | None = None  # the step in progress
        self._thread_starts: dict[ThreadClock, ClockReading] = {}
        self.trains = False
        self._no_grad_history: collections.deque[int] = collections.deque(maxlen=9)

    def read_clocks(self) -> ClockReading:
        thread, now_ns, counters = current.thread, self._clock(), self.counters
        totals_ns = thread.totals_ns.copy()
        totals_ns[thread.phase] += now_ns - thread.since_ns
        return ClockReading(
            now_ns,
            thread,
            totals_ns,
            thread.no_grad_calls,
            thread_time_ns(),
            process_time_ns(),
            counters.gc_ns,
            counters.compile_ns,
            thread.rollout_ns,
        )

    def take_work(self) -> bool:
        worked, current.thread.worked = current.thread.worked, False
        return worked

    def worked_since(self, reading: ClockReading | None) -> bool:
        thread = current.thread
        if reading is None:
            return thread.worked
        return (
            reading.thread is not thread
            or reading.totals_ns[DATA:OPTIMIZER] != thread.totals_ns[DATA:OPTIMIZER]
        )

    def begin(self) -> None:
        """The job's first activity begins step 0."""
        self._origin = self.read_clocks()
        self._idle_before_ns += self._idle_ns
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
        self.began = self.read_clocks()

    def restart_schedule(self) -> None:
        self.schedule_offset = self.step or 0

    def end_step(self, reading: ClockReading, source: str) -> None:
        if self.step is None or self.began is None:
            # Nothing marked its beginning, as when `envprof.step()` is the job's only hook.
            self.step, self.began = 0, replace(reading, time_ns=self.started_ns)
        index, start = self.step, self.began
        if index == 0:
            self._on_numbering(self.numbering, source)
        self.rows.append(self._row(index, start, reading, self.flags, source))
        self._begin_at(reading, index + 1)

    def add_past_steps(self, first: int, ends: Sequence[ClockReading]) -> None:
        """For steps on the fast path, where the wrappers have already moved `step` on."""
        assert self.began
        for index, end in enumerate(ends, first):
            self.rows.append(self._row(index, self.began, end, 0, "optimizer"))
            self.began = end

    def add_idle(self, idle_ns: int) -> None:
        self._idle_ns += idle_ns
        self.flags |= steps.IDLE

    def outside_steps(self, elapsed_ns: int, imported_ns: int) -> activity.OutsideSteps:
        """For the end of the process, which was `elapsed_ns` after its start."""
        found = activity.OutsideSteps(imported_ns=imported_ns, idle_before_ns=self._idle_before_ns)
        if self._origin:
            found.own_before_ns = self._origin.totals_ns[OWN]
        if self.step is None or self.began is None:
            found.idle_before_ns += self._idle_ns
        else:
            end = self.read_clocks()
            row = steps.unpack_row(self._row(self.step, self.began, end, self.flags, "exit"))
            since_ns = self.started_ns + elapsed_ns - self.began.time_ns
            found.unfinished_step = row | {"duration_ns": max(min(row["duration_ns"], since_ns), 0)}
        return found

    def take(self) -> bytes:
        """Removes and returns the rows of all the steps that have ended."""
        self.catch_up()
        return b"".join([self.rows.popleft() for _ in range(len(self.rows))])

    def _has_unusual_calls(self, no_grad_calls: int) -> bool:
        """Called once for each step, in order. A teacher or a rollout in every step is not unusual."""
        history = self._no_grad_history
        usual = statistics.median_low(history) if no_grad_calls and history else no_grad_calls
        history.append(no_grad_calls)
        return no_grad_calls > (2 * usual if usual >= MIN_REPEATS else usual)

    def _begin_at(self, reading: ClockReading, index: int) -> None:
        if self.began and self.began.thread is not reading.thread and self.step is not None:
            if len(self._thread_starts) > 1024:
                self._thread_starts.clear()
            self._thread_starts[self.began.thread] = self.began
        self.began = reading
        self.thread = reading.thread
        self.step = index
        self.flags, self._idle_ns = 0 if index else steps.FIRST, 0
        self.moved = True

    def _row(self, index: int, start: ClockReading, end: ClockReading, flags: int, source: str) -> bytes:
        # Phases are those of the thread that ended the step, since that thread last began one.
        own_start = start if start.thread is end.thread else self._thread_starts.get(end.thread)
        if own_start is None:
            own_start = replace(
                start, totals_ns=[0] * (OWN + 1), no_grad_calls=0, thread_cpu_ns=0, rollout_ns=0
            )
        totals_ns, before_ns = end.totals_ns, own_start.totals_ns
        data_ns = totals_ns[DATA] - before_ns[DATA]
        forward_ns = totals_ns[FORWARD] - before_ns[FORWARD]
        backward_ns = totals_ns[BACKWARD] - before_ns[BACKWARD]
        optimizer_ns = totals_ns[OPTIMIZER] - before_ns[OPTIMIZER]
        start_ns, duration_ns = start.time_ns, end.time_ns - start.time_ns - (totals_ns[OWN] - before_ns[OWN])
        no_grad_calls = end.no_grad_calls - own_start.no_grad_calls
        self.trains |= backward_ns > 0 or source == "optimizer"
        # With updates written by hand, each call of the model is a step, in evaluation too.
        lacks_gradients = source == "forward" and no_grad_calls and not backward_ns
        if (lacks_gradients or self._has_unusual_calls(no_grad_calls)) and self.trains:
            flags |= steps.EVALUATION
        if not index:
            flags |= steps.FIRST
        call_ns = forward_ns if source == "forward" else 0
        if call_ns and self.serves:
            start_ns, duration_ns = end.time_ns - call_ns, call_ns
            data_ns = backward_ns = optimizer_ns = 0
        if (total_ns := data_ns + forward_ns + backward_ns + optimizer_ns) > duration_ns:
            # Threads that take turns to end steps overlap.
            duration_ns = max(duration_ns, 0)
            data_ns, forward_ns, backward_ns, optimizer_ns = _scaled(
                [data_ns, forward_ns, backward_ns, optimizer_ns], duration_ns, total_ns
            )
        counters = self.counters
        return steps.pack_row(
            self.numbering,
            flags,
            index,
            index,
            1,
            start_ns - self.started_ns,
            duration_ns,
            data_ns,
            forward_ns,
            backward_ns,
            optimizer_ns,
            max(end.thread_cpu_ns - own_start.thread_cpu_ns, 0),  # see `cpu_clocks`
            max(end.process_cpu_ns - start.process_cpu_ns, 0),
            end.gc_ns - start.gc_ns,
            end.compile_ns - start.compile_ns,
            counters.rss_bytes,
            counters.device_allocated_bytes,
            counters.device_reserved_bytes,
            no_grad_calls,
            end.rollout_ns - own_start.rollout_ns,
            self._idle_ns if flags & steps.IDLE else 0,
            call_ns,
        )


def _scaled(parts_ns: list[int], to_ns: int, from_ns: int) -> list[int]:
    return [part_ns * to_ns // max(from_ns, 1) for part_ns in parts_ns]
