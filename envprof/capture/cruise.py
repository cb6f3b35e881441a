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
from itertools import islice
from operator import sub

from envprof.capture.cpu_clocks import Clocks, CpuClocks
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.phases import DATA, FORWARD, OPTIMIZER, VISIT_SHIFT, ThreadClock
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
        self.cpu.begin((began.time_ns, began.thread_cpu_ns, began.process_cpu_ns))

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
        totals_ns, optimizer_ns, step = self._totals_ns, self.began.totals_ns[OPTIMIZER], self.step
        numbers, visited = iter(entries), self.visits.append
        fetched_in, ends, clocks = [], [], []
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
            step += 1
            visited(totals_ns[OPTIMIZER] - optimizer_ns << VISIT_SHIFT | OPTIMIZER)
            visited(~step)
            optimizer_ns = totals_ns[OPTIMIZER]
            thread_cpu_ns, process_cpu_ns, gc_ns, compile_ns = islice(numbers, 4)
            clocks.append((ended_ns, thread_cpu_ns, process_cpu_ns))
            ends.append((totals_ns.copy(), gc_ns, compile_ns))
        self.count_fetches(fetched_in)
        self._add_rows(self.cpu.fill(clocks), ends)

    def _add_rows(self, clocks: list[Clocks], ends: list[tuple[list[int], int, int]]) -> None:
        ledger, counters = self.ledger, self.ledger.counters
        memory = (counters.rss_bytes, counters.device_allocated_bytes, counters.device_reserved_bytes)
        start_ns, _, had_ns, calls, *had_clocks_ns = self.began
        for (ended_ns, *clocks_ns), (totals_ns, *counted_ns) in zip(clocks, ends, strict=True):
            clocks_ns += counted_ns
            _, data_ns, forward_ns, backward_ns, optimizer_ns, _ = map(sub, totals_ns, had_ns)
            row = pack_row(
                ledger.numbering,
                0,
                self.step,
                self.step,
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
            self.step += 1
            start_ns, had_ns, had_clocks_ns = ended_ns, totals_ns, clocks_ns
        ledger.no_grad_history.extend([0] * len(ends))
        self.began = ledger.began = Mark(start_ns, self.thread, had_ns, calls, *had_clocks_ns)
