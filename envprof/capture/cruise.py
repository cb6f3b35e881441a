"""The hooks' short way, for the ordinary steps that make up nearly all of a long job.

Between two hooks, operators push Python's code out of the caches, so a step pays for every kind of work that
a hook does, even arithmetic. On a cruise the wrappers only note the time on a tape, and the sums are done
later, for many steps at once. Whatever is not ordinary stops the cruise and goes the long way, through
`dispatch`, with the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice, starmap
from operator import sub
from typing import Any

from envprof.capture.cpu_clocks import UNREAD, CpuClocks
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, VISIT_SHIFT, ThreadClock
from envprof.store.steps import pack_row

# On the tape, in place of a phase.
BEFORE_CLOSURE = -1  # a part of the optimizer's phase that does not end it
FETCH = -2  # a fetch begins; its source stands in place of the start


@dataclass(slots=True)
class Cruise:
    """Lasts while one optimizer ends the steps on one thread, with no window near and no observer of phases.

    The ledger's `step`, and the thread's `phase` and when that began, are always current. Rows and totals are
    current after `catch_up`.
    """

    thread: ThreadClock
    ledger: StepLedger
    lock: AbstractContextManager[object]
    visits: list[int]
    lead: Callable[[], object]
    challengers: dict[int, Mark]  # the step rule's
    sources: Mapping[int, int]  # these two as in `Fetches`
    count_fetches: Callable[[Sequence[tuple[int, int]]], None]
    cpu: CpuClocks
    short_ns: int  # a step that is shorter may end without a reading of the CPU clocks
    joins_repeats: bool  # the step rule's
    step: int  # the first that has no row
    began: Mark
    # The step that reaches any of these ends the long way.
    until_step: float
    until_ns: int
    until_off_core_ns: int
    # Phase, start and end; after an optimizer's, its id (0 for the lead) and a `Mark`'s last five fields.
    # It is flat, since tuples would bring the job's next garbage collection forward.
    tape: list[int] = field(default_factory=list)
    challenged_in: dict[int, int] = field(default_factory=dict)  # by an optimizer's id, its latest step
    long_at_ns: int = field(init=False)  # when the step in progress is no longer short
    cpu_due_ns: int = 0
    _totals_ns: list[int] = field(init=False)  # the thread's, as far as the tape has been read
    _optimizer_ns: int = field(init=False)  # that total when an optimizer last returned

    def __post_init__(self) -> None:
        began = self.began
        self.long_at_ns = began.time_ns + self.short_ns
        self._totals_ns = began.totals_ns.copy()
        self._optimizer_ns = began.totals_ns[OPTIMIZER]
        self.cpu.begin(began.thread_cpu_ns, began.process_cpu_ns)

    def stop(self) -> None:
        with self.lock:
            self.thread.cruise = None
            self.catch_up()

    def total_on_entering(self, phase: int) -> int:
        """After `stop`, for a phase that was under way."""
        return self._optimizer_ns if phase == OPTIMIZER else self._totals_ns[phase]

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
        start_ns, _, had_ns, had_calls, _, _, had_gc_ns, had_compile_ns = self.began
        numbers, visited, fetches, rows = iter(entries), self.visits.append, [], []
        challengers: dict[int, tuple[Any, ...]] = {}
        for phase, began_ns, ended_ns in zip(numbers, numbers, numbers, strict=True):
            if phase == FETCH:
                fetches.append((began_ns, step))
                continue
            visit_ns = ended_ns - began_ns
            if phase == BEFORE_CLOSURE:
                totals_ns[OPTIMIZER] += visit_ns
                continue
            totals_ns[phase] += visit_ns
            if phase != OPTIMIZER:
                visited(visit_ns << VISIT_SHIFT | phase)
                if phase == FORWARD:
                    self.thread.model_calls += 1
                continue
            visited((totals_ns[OPTIMIZER] - self._optimizer_ns) << VISIT_SHIFT | OPTIMIZER)
            self._optimizer_ns = totals_ns[OPTIMIZER]
            if challenger := next(numbers):
                challengers[challenger] = ended_ns, self.thread, totals_ns.copy(), *islice(numbers, 5)
                continue
            row = [
                ledger.numbering,
                ledger.evaluation_flag((calls := next(numbers)) - had_calls),
                step,
                step,
                1,
                start_ns - ledger.started_ns,
                ended_ns - start_ns,
                totals_ns[DATA] - had_ns[DATA],
                totals_ns[FORWARD] - had_ns[FORWARD],
                totals_ns[BACKWARD] - had_ns[BACKWARD],
                totals_ns[OPTIMIZER] - had_ns[OPTIMIZER],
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
            had_calls, had_gc_ns, had_compile_ns = calls, gc_ns, compile_ns
            visited(~step)
            challengers.clear()
        self.cpu.fill(rows)
        ledger.rows.extend(starmap(pack_row, rows))
        self.count_fetches(fetches)
        clocks_ns = self.cpu.thread_ns, self.cpu.process_ns, had_gc_ns, had_compile_ns
        self.began = ledger.began = Mark(start_ns, self.thread, had_ns, had_calls, *clocks_ns)
        self.step = step
        if rows:
            self.challengers.clear()
        for challenger, fields in challengers.items():
            self.challengers[challenger] = self._with_cpu(Mark(*fields))

    def _with_cpu(self, mark: Mark) -> Mark:
        if mark.thread_cpu_ns != UNREAD:
            return mark
        thread_ns, process_ns = self.cpu.expected_after(mark.time_ns - self.began.time_ns)
        return mark._replace(thread_cpu_ns=thread_ns, process_cpu_ns=process_ns)
