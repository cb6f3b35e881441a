"""The fast path, for the ordinary steps that make up nearly all of a long job.

Operators push Python's code out of the CPU's caches, so a step pays for every kind of work that a hook does,
even arithmetic. On the fast path the wrappers only append times to an event log, which is read later, for
many steps at once. Anything unusual stops the fast path and goes through `dispatch`, with the same result.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from itertools import islice
from operator import sub

from envprof.capture.steps.cadence import Cadence
from envprof.capture.steps.cpu_clocks import SHORT_NS, CpuClocks
from envprof.capture.steps.event_log import BEFORE_CLOSURE, FETCH, EventLog, Fetches
from envprof.capture.steps.phases import DURATION_SHIFT, FORWARD, OPTIMIZER, ThreadClock
from envprof.capture.steps.rows import ClockReading, RowBuilder
from envprof.capture.steps.rule import StepRule

# If every step has something unusual, trying the fast path only adds to its cost. So after a few attempts
# that lasted no step, there is a pause.
_MAX_EMPTY_ATTEMPTS = 4
_PAUSE_STEPS = 32
_MAX_ENTRIES = 100_000


class FastPath:
    def __init__(
        self,
        rows: RowBuilder,
        rule: StepRule[ClockReading],
        cadence: Cadence,
        lock: AbstractContextManager[object],
    ) -> None:
        self._rows, self._rule, self._cadence, self._lock = rows, rule, cadence, lock
        self._cpu = CpuClocks()
        self._running: tuple[EventLog, ThreadClock, Fetches] | None = None
        self._first_step = self._step = 0  # the second is the first step that has no row
        self._empty_attempts = self._pause_steps = 0

    def start(self, thread: ThreadClock, until_step: float, fetches: Fetches) -> None:
        """Starts, if it can, for a thread whose optimizer has just stepped outside any other phase."""
        step, began, is_steady = self._rows.step or 0, self._rows.began, self._rule.is_steady
        if self._pause_steps:
            self._pause_steps -= 1
        elif is_steady and began and began.thread is thread and until_step > step + 1 and not self._running:
            cadence = self._cadence
            short_ns = SHORT_NS if self._cpu.can_estimate and not cadence.watches_waits(began.time_ns) else 0
            log = EventLog(
                position=self._rows,
                sources=fetches.sources,
                judge=self._rule.judge,
                until_step=until_step,
                until_ns=cadence.due_ns,
                until_off_core_ns=cadence.due_off_core_ns,
                short_ns=short_ns,
                long_at_ns=began.time_ns + short_ns,
                totals_ns=began.totals_ns.copy(),
                optimizer_ns=began.totals_ns[OPTIMIZER],
            )
            self._cpu.begin(began)
            self._first_step = self._step = step
            self._running, thread.event_log = (log, thread, fetches), log

    def stop(self, *, discard: bool = False) -> None:
        """Any thread may call it. After a failure, `discard` leaves the log unread."""
        if not (running := self._running):
            return
        running[1].event_log = None
        if not discard:
            self.catch_up()
        if self._running is running:
            self._running = None
            self._empty_attempts = self._empty_attempts + 1 if self._step == self._first_step else 0
            if self._empty_attempts >= _MAX_EMPTY_ATTEMPTS:
                self._pause_steps = _PAUSE_STEPS

    def limit_log(self) -> None:
        """The writing thread reads the log, but it may be stuck on storage."""
        if (running := self._running) and len(running[0].entries) > _MAX_ENTRIES:
            self.catch_up()

    def catch_up(self) -> None:
        """Makes the rows of all the steps that have ended. Any thread may call it."""
        if not self._running:  # the job may hold the lock while it waits for the writing thread
            return
        with self._lock:
            if not (running := self._running):
                return
            log, thread, fetches = running
            entries = log.entries[:]
            del log.entries[: len(entries)]
            if entries:
                before_ns = log.totals_ns.copy()
                self._read(entries, log, thread, fetches)
                for phase, more_ns in enumerate(map(sub, log.totals_ns, before_ns)):
                    thread.totals_ns[phase] += more_ns

    def _read(self, entries: list[int], log: EventLog, thread: ThreadClock, fetches: Fetches) -> None:
        numbers, totals_ns, add_duration = iter(entries), log.totals_ns, self._rows.phase_durations.append
        step = self._step
        fetched: list[tuple[int, int]] = []
        ends: list[ClockReading] = []  # of the steps
        others: dict[int, ClockReading] = {}  # the same for other optimizers, in the step in progress
        for phase, began_ns, ended_ns in zip(numbers, numbers, numbers, strict=True):
            if phase == FETCH:
                fetched.append((began_ns, step))
            elif phase == BEFORE_CLOSURE:
                totals_ns[OPTIMIZER] += ended_ns - began_ns
            elif phase != OPTIMIZER:
                totals_ns[phase] += (duration_ns := ended_ns - began_ns)
                add_duration(duration_ns << DURATION_SHIFT | phase)
                if phase == FORWARD:
                    thread.model_calls += 1
            else:
                totals_ns[phase] += ended_ns - began_ns
                add_duration((totals_ns[phase] - log.optimizer_ns) << DURATION_SHIFT | phase)
                log.optimizer_ns = totals_ns[phase]
                other = next(numbers)
                reading = ClockReading(ended_ns, thread, totals_ns.copy(), *islice(numbers, 6))
                if other:
                    others[other] = reading
                else:
                    ends.append(reading)
                    step += 1
                    add_duration(~step)
                    others.clear()
        self._cpu.complete(ends, others.values())
        self._rows.add_past_steps(self._step, ends)
        self._step = step
        fetches.add(fetched)
        self._rule.resume(steps_ended=bool(ends), other_optimizers=others)
