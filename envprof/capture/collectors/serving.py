"""Idle time, and the calls of a job that serves requests.

A job serves if it never trains, and its model is called by a web server, by several threads, or between
waits for input. Any other job is idle only while it waits with none of the user's code on the stack, as a
notebook does between cells.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from msgspec.structs import replace

from envprof.capture.context import Collector, Context, Needs
from envprof.capture.runtime import user_code, waiting
from envprof.capture.runtime.interpreter import stack_of
from envprof.capture.steps.phases import BACKWARD, FORWARD, OTHER, ThreadClock, current
from envprof.originals import main_thread_id, perf_counter_ns, threads
from envprof.store import activity

_WAITS_OF_A_SERVER = 3
_EARLY_CALLS = 64  # each of these has its stack checked for a server, and then every power of two


class Serving(Collector):
    needs = Needs("slow_path", [FORWARD, BACKWARD])
    file = activity.SERVING

    def __init__(self, context: Context) -> None:
        self.idle_samples = 0
        self._context, self._rows = context, context.rows
        self._seen = activity.Serving()
        self._lock = threads.allocate_lock()
        self._trains = False
        self._in_flight: dict[int, int] = {}  # by thread, when its call began
        self._threads: set[int] = set()
        self._first_ns = self._busy_since_ns = 0
        self._waits = 0  # gaps between calls in which the job was seen waiting
        self._gap_ns = self._waiting_ns = 0  # sampled since the last call

    def entered(self, phase: int, subject: object) -> None:
        self._trains |= phase == BACKWARD
        if self._trains:
            self._rows.serves = False
            if not self._in_flight:
                self._context.subscribe(self, Collector.needs)
            return
        seen, thread, now_ns = self._seen, current.thread.ident, perf_counter_ns()
        with self._lock:
            if not self._in_flight:
                self._busy_since_ns, self._first_ns = now_ns, self._first_ns or now_ns
                self._end_gap()
            self._in_flight[thread] = now_ns
            seen.calls += 1
            seen.most_in_flight = max(seen.most_in_flight, len(self._in_flight))
            if len(self._threads) < 1024:
                self._threads.add(thread)
        if not self._rows.serves:
            looks = seen.calls <= _EARLY_CALLS or seen.calls.bit_count() == 1
            self._rows.serves = (
                seen.most_in_flight > 1
                or (self._waits >= _WAITS_OF_A_SERVER and "ipykernel" not in sys.modules)
                or (looks and waiting.answers_request(stack_of(thread)))
            )

    def _end_gap(self) -> None:
        seen = self._seen
        if seen.calls:
            seen.between_ns += self._gap_ns
            seen.waiting_between_ns += self._waiting_ns
            self._waits += self._waiting_ns > 0
        else:
            seen.waiting_before_ns = self._waiting_ns
        self._gap_ns = self._waiting_ns = 0

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if not self._in_flight:
            return
        seen, now_ns = self._seen, perf_counter_ns()
        with self._lock:
            if self._in_flight.pop(current.thread.ident, None) is not None:
                seen.in_calls_ns += current.thread.call_ns
                if not self._in_flight:
                    seen.busy_ns += now_ns - self._busy_since_ns
                    seen.span_ns = now_ns - self._first_ns

    def is_idle(self, thread: ThreadClock, stack: Sequence[waiting.Place], elapsed_ns: int) -> bool:
        """Takes a sample of the thread that steps, or of the main thread if that one has ended."""
        if thread.phase != OTHER or self._in_flight:
            return False
        has_users_code = any(user_code.is_users(file) for file, _, _ in stack)
        if self._trains and has_users_code:
            return False
        waits = waiting.waits_for_input(stack)
        waits = waits or (thread.ident == main_thread_id() and waiting.main_thread_reads_stdin())
        self._gap_ns += elapsed_ns
        self._waiting_ns += elapsed_ns * waits
        if not waits or (has_users_code and not self._rows.serves):
            return False
        self.idle_samples += 1
        if not self._rows.serves:
            self._context.stop_fast_path()
            self._rows.add_idle(elapsed_ns)
        return True

    def snapshot(self) -> activity.Serving | None:
        if not self._rows.serves:
            return None
        return replace(self._seen, threads=len(self._threads), waiting_after_ns=self._waiting_ns)
