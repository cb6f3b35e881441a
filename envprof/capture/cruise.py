"""The hooks' short way, for the ordinary steps that make up nearly all of a long job.

Between two hooks, operators push Python's code out of the caches, so a step pays for every kind of work that
a hook does, even arithmetic. On a cruise the wrappers only note the time on a tape, and the sums are done
later, for many steps at once. Whatever is not ordinary stops the cruise and goes the long way, through
`dispatch`, with the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import starmap
from operator import sub

from envprof.capture.cpu_clocks import CpuClocks
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, VISIT_SHIFT, ThreadClock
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
    cpu: CpuClocks
    short_ns: int  # a step that is shorter may end without a reading of the CPU clocks
    step: int  # the first that has no row
    began: Mark
    # The step that reaches any of these ends the long way.
    until_step: float
    until_ns: int
    until_off_core_ns: int
    # Phase, start and end; after the optimizer's, four more clocks. It is flat, since tuples would bring the
    # job's next garbage collection forward.
    tape: list[int] = field(default_factory=list)
    long_at_ns: int = field(init=False)  # when the step in progress is no longer short
    cpu_due_ns: int = 0
    _totals_ns: list[int] = field(init=False)  # the thread's, as far as the tape has been read

    def __post_init__(self) -> None:
        began = self.began
        self.long_at_ns = began.time_ns + self.short_ns
        self._totals_ns = began.totals_ns.copy()
        self.cpu.begin(began.thread_cpu_ns, began.process_cpu_ns)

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
        start_ns, _, had_ns, calls, _, _, had_gc_ns, had_compile_ns = self.began
        numbers, visited, fetched_in, rows = iter(entries), self.visits.append, [], []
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
            optimizer_ns = totals_ns[OPTIMIZER] - had_ns[OPTIMIZER]
            row = [
                ledger.numbering,
                0,
                step,
                step,
                1,
                start_ns - ledger.started_ns,
                ended_ns - start_ns,
                totals_ns[DATA] - had_ns[DATA],
                totals_ns[FORWARD] - had_ns[FORWARD],
                totals_ns[BACKWARD] - had_ns[BACKWARD],
                optimizer_ns,
                next(numbers),
                next(numbers),
                (gc_ns := next(numbers)) - had_gc_ns,
                (compile_ns := next(numbers)) - had_compile_ns,
                counters.rss_bytes,
                counters.device_allocated_bytes,
                counters.device_reserved_bytes,
            ]
            rows.append(row)
            step, start_ns, had_ns = step + 1, ended_ns, totals_ns.copy()
            had_gc_ns, had_compile_ns = gc_ns, compile_ns
            visited(optimizer_ns << VISIT_SHIFT | OPTIMIZER)
            visited(~step)
        self.cpu.fill(rows)
        ledger.rows.extend(starmap(pack_row, rows))
        self.count_fetches(fetched_in)
        ledger.no_grad_history.extend([0] * len(rows))
        clocks_ns = self.cpu.thread_ns, self.cpu.process_ns, had_gc_ns, had_compile_ns
        self.began = ledger.began = Mark(start_ns, self.thread, had_ns, calls, *clocks_ns)
        self.step = step
