"""Operators, through torch's legacy profiler."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from envprof.capture.backends import legacy_trace
from envprof.capture.backends.operators import OperatorBackend
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import legacy
from envprof.capture.windows.backend import Capture
from envprof.options import Options
from envprof.originals import threads, time

# A range is two events of about 450 bytes, and stopping copies them twice.
_CAPACITY_EVENTS = 80_000


class LegacyBackend(OperatorBackend):
    bytes_per_event = 200

    def __init__(self, options: Options, timeline: Timeline) -> None:
        super().__init__(options, timeline)
        # The count leaves out allocations, of which there are up to two for each operator.
        self.capacity_events = _CAPACITY_EVENTS // (1 + self._always_shapes + options.profile_memory)
        self._threads: list[list[Any]] = []
        self._ranges_before = self._events = 0

    def start(self) -> None:
        options = self._options
        self._ranges_before = legacy.ranges_so_far() or 0
        self._events = 0
        self._native_thread = threads.get_native_id()
        self._started_ns = time.time_ns()
        self._begin_ranges()
        try:
            if options.with_flops:
                legacy.hide_flops_warnings()
            # This comes last. A failure after it would leave the profiler running, in the way of the job's.
            legacy.start(
                shapes=self._always_shapes or self.with_shapes,
                memory=options.profile_memory,
                flops=options.with_flops,
            )
        except Exception:
            legacy.restore_warnings()
            self._open_ranges.forget()
            raise

    def events(self) -> int:
        """The recorded thread cannot count its own events, so it gets the sampling thread's last count."""
        if (now := legacy.ranges_so_far()) is not None:
            self._ranges_before += 1  # the range that counted
            self._events = now - self._ranges_before
        return self._events

    def has_events(self) -> bool:
        return self._events > self._own_events

    def stop(self) -> None:
        try:
            self._end_ranges()
        finally:
            legacy.restore_warnings()
            self._threads = legacy.stop()

    def discard(self, *, orphaned: bool) -> None:
        self.stop()
        self._threads = []

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        threads, self._threads = self._threads, []
        trace = legacy_trace.Conversion(threads, self._native_thread, self._always_shapes or self.with_shapes)
        del threads
        events = max(trace.ranges - self._own_events, 0)
        capture = Capture(events=events, range_left_open=trace.range_left_open)
        if not self._options.enable_cpu_profiling:  # this profiler cannot be told to leave them out
            trace.events = [event for event in trace.events if event["cat"] != "cpu_op"]
        if trace.events:
            # Only on Linux is torch's clock the time of day. Our own reading is a little early.
            base_ns = trace.start_ns if sys.platform == "linux" else self._started_ns
            stamped = {**metadata, "baseTimeNanoseconds": base_ns}
            legacy_trace.store(capture, trace.events, stamped, limit_bytes)
        return capture
