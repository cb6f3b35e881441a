"""The hooks' short way, for the ordinary steps that make up nearly all of a long job.

Between two hooks, operators push Python's code out of the caches, so a step pays microseconds for every
function that it touches. These call only C, which also keeps them out of dynamo's sight. Each declines what
is not ordinary, and `dispatch` then takes the long way, with the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter_ns, process_time_ns, thread_time_ns

from torch import is_grad_enabled

from envprof.capture.compat.dynamo import skipped
from envprof.capture.ledger import Mark, StepLedger
from envprof.capture.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER, VISIT_SHIFT, ThreadClock
from envprof.store.steps import pack_row


@dataclass(slots=True)
class Cruise:
    """Lasts while one thread steps one optimizer, with no window near and no observer of its phases."""

    ledger: StepLedger
    lock: AbstractContextManager[object]
    visits: list[int]
    lead: Callable[[], object]
    fetching_again: Callable[[object], bool]
    requests: Sized  # for windows
    # The step that reaches any of these ends the long way.
    until_step: float
    until_ns: int
    until_off_core_ns: int

    @skipped
    def enter(self, thread: ThreadClock, phase: int, subject: object) -> bool:
        """For a phase outside any other. False if nothing was done."""
        if phase == DATA:
            if not self.fetching_again(subject):
                return False
        elif phase == FORWARD:
            thread.model_calls += 1
            thread.no_grad_calls += not is_grad_enabled()
        elif phase == BACKWARD:
            thread.backward_depth += 1
            thread.has_closure = False
        else:
            thread.optimizer_depth += 1
        thread.skip_modules = phase != OPTIMIZER
        now_ns, totals_ns = perf_counter_ns(), thread.totals_ns
        totals_ns[OTHER] += now_ns - thread.since_ns
        thread.phase, thread.since_ns = phase, now_ns
        return True

    @skipped
    def leave(self, thread: ThreadClock, phase: int, before_ns: int, subject: object) -> bool:
        """For a phase that `enter` took, and that has returned. False if nothing was done."""
        now_ns, totals_ns, ledger = perf_counter_ns(), thread.totals_ns, self.ledger
        start, index = ledger.began, ledger.step
        if start is None or index is None or thread.phase != phase:
            return False
        if phase == OPTIMIZER:
            cpu_ns = thread_time_ns()
            due = index + 1 >= self.until_step or now_ns >= self.until_ns or self.requests
            unusual = ledger.flags or thread.no_grad_calls != start.no_grad_calls
            if due or unusual or now_ns - cpu_ns >= self.until_off_core_ns or subject is not self.lead():
                return False
            thread.optimizer_depth -= 1
        elif phase == BACKWARD:
            thread.backward_depth -= 1
        totals_ns[phase] += now_ns - thread.since_ns
        thread.phase, thread.since_ns, thread.skip_modules = OTHER, now_ns, False
        self.visits.append((totals_ns[phase] - before_ns) << VISIT_SHIFT | phase)
        if phase != OPTIMIZER:
            return True
        counters, all_cpu_ns = ledger.counters, process_time_ns()
        began_ns, _, had_ns, calls, had_cpu_ns, had_all_cpu_ns, had_gc_ns, had_compile_ns = start
        gc_ns, compile_ns = counters.gc_ns, counters.compile_ns
        end = (now_ns, thread, totals_ns.copy(), calls, cpu_ns, all_cpu_ns, gc_ns, compile_ns)
        row = pack_row(
            ledger.numbering,
            0,
            index,
            index,
            1,
            began_ns - ledger.started_ns,
            now_ns - began_ns - (totals_ns[-1] - had_ns[-1]),
            totals_ns[DATA] - had_ns[DATA],
            totals_ns[FORWARD] - had_ns[FORWARD],
            totals_ns[BACKWARD] - had_ns[BACKWARD],
            totals_ns[OPTIMIZER] - had_ns[OPTIMIZER],
            cpu_ns - had_cpu_ns,
            all_cpu_ns - had_all_cpu_ns,
            gc_ns - had_gc_ns,
            compile_ns - had_compile_ns,
            counters.rss_bytes,
            counters.device_allocated_bytes,
            counters.device_reserved_bytes,
        )
        with self.lock:
            if ledger.began is start:  # else another thread has just ended this step
                ledger.began, ledger.step = tuple.__new__(Mark, end), index + 1
                ledger.rows.append(row)
                ledger.no_grad_history.append(0)
                self.visits.append(~(index + 1))
        return True
