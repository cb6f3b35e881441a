"""The hooks' short way, for the ordinary steps that make up nearly all of a long job.

Between two hooks, operators push Python's code out of the caches, so a step pays for every kind of work that
a hook does, even arithmetic. On a cruise the wrappers only note the time on a tape, and the sums are done
later, for many steps at once. Whatever is not ordinary stops the cruise and goes the long way, through
`dispatch`, with the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from operator import sub
from time import perf_counter_ns, process_time_ns, thread_time_ns

from envprof.capture.compat.dynamo import skipped
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.phases import DATA, FORWARD, OPTIMIZER, OTHER, VISIT_SHIFT, ThreadClock
from envprof.store.steps import pack_row

BEFORE_CLOSURE = -1  # on the tape, a part of the optimizer's phase that does not end it


@dataclass(slots=True)
class Cruise:
    """Lasts while one thread steps one optimizer, with no window near and no observer of its phases.

    The ledger's `step`, and the thread's `phase` and when that began, are always current. Rows and totals are
    current after `catch_up`.
    """

    thread: ThreadClock
    ledger: StepLedger
    lock: AbstractContextManager[object]
    visits: list[int]
    lead: Callable[[], object]
    iterator: Callable[[], object]  # these two as in `Fetches`
    count_fetches: Callable[[Sequence[int | None]], None]
    requests: Sized  # for windows
    step: int  # the first that has no row
    began: Mark
    # The step that reaches any of these ends the long way.
    until_step: float
    until_ns: int
    until_off_core_ns: int
    # Phase, start and end; after the optimizer's, four more clocks. It is flat, since tuples would bring the
    # job's next garbage collection forward.
    tape: list[int] = field(default_factory=list)
    _totals_ns: list[int] = field(init=False)  # the thread's, as far as the tape has been read

    def __post_init__(self) -> None:
        self._totals_ns = self.began.totals_ns.copy()

    @skipped
    def end_step(self, optimizer: object) -> bool:
        """False if nothing was done. It calls only C, which keeps it out of dynamo's sight."""
        now_ns, cpu_ns, all_cpu_ns = perf_counter_ns(), thread_time_ns(), process_time_ns()
        thread, ledger = self.thread, self.ledger
        # No call follows this one, so no other thread runs until the step has ended.
        if optimizer is not self.lead() or thread.cruise is not self or self.requests:
            return False
        step, counters = (ledger.step or 0) + 1, ledger.counters
        if step >= self.until_step or now_ns >= self.until_ns or now_ns - cpu_ns >= self.until_off_core_ns:
            return False
        self.tape += (
            OPTIMIZER,
            thread.since_ns,
            now_ns,
            cpu_ns,
            all_cpu_ns,
            counters.gc_ns,
            counters.compile_ns,
        )
        ledger.step, thread.phase, thread.optimizer_depth = step, OTHER, 0
        return True

    def stop(self) -> None:
        with self.lock:
            fetching = self.thread.cruise is self and self.thread.phase == DATA
            self.thread.cruise = None
            self.catch_up()
            if fetching:
                self.count_fetches([self.step])

    def total_on_entering(self, phase: int) -> int:
        """After `stop`, for a phase that was under way."""
        return (self.began.totals_ns if phase == OPTIMIZER else self._totals_ns)[phase]

    def catch_up(self) -> None:
        """Any thread may call it."""
        with self.lock:
            entries = self.tape[:]
            del self.tape[: len(entries)]
            if entries:
                before_ns = self._totals_ns.copy()
                self._read(entries)
                for phase, more_ns in enumerate(map(sub, self._totals_ns, before_ns)):
                    self.thread.totals_ns[phase] += more_ns

    def _read(self, entries: list[int]) -> None:
        ledger, counters, step, totals_ns = self.ledger, self.ledger.counters, self.step, self._totals_ns
        memory = (counters.rss_bytes, counters.device_allocated_bytes, counters.device_reserved_bytes)
        start_ns, _, had_ns, calls, *clocks_ns = self.began
        numbers, visited, fetched_in = iter(entries), self.visits.append, []
        for phase, began_ns, ended_ns in zip(numbers, numbers, numbers, strict=True):
            visit_ns = ended_ns - began_ns
            if phase == BEFORE_CLOSURE:
                totals_ns[OPTIMIZER] += visit_ns
                continue
            totals_ns[phase] += visit_ns
            if phase != OPTIMIZER:
                visited(visit_ns << VISIT_SHIFT | phase)
                if phase == DATA:
                    fetched_in.append(step)
                elif phase == FORWARD:
                    self.thread.model_calls += 1
                continue
            _, data_ns, forward_ns, backward_ns, optimizer_ns, _ = map(sub, totals_ns, had_ns)
            had_clocks_ns, clocks_ns = clocks_ns, [*islice(numbers, 4)]
            row = pack_row(
                ledger.numbering,
                0,
                step,
                step,
                1,
                start_ns - ledger.started_ns,
                ended_ns - start_ns,
                data_ns,
                forward_ns,
                backward_ns,
                optimizer_ns,
                *map(sub, clocks_ns, had_clocks_ns),
                *memory,
            )
            ledger.rows.append(row)
            step, start_ns, had_ns = step + 1, ended_ns, totals_ns.copy()
            visited(optimizer_ns << VISIT_SHIFT | OPTIMIZER)
            visited(~step)
        self.count_fetches(fetched_in)
        ledger.no_grad_history.extend([0] * (step - self.step))
        self.began = ledger.began = Mark(start_ns, self.thread, had_ns, calls, *clocks_ns)
        self.step = step
