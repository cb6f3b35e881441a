"""Operators, through torch's legacy profiler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from envprof.capture.backends import legacy_trace
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import kineto, legacy, ranges
from envprof.capture.windows.backend import Backend, Capture
from envprof.options import Options
from envprof.originals import threads, time

# A range is two events of about 450 bytes, and stopping copies them twice.
_CAPACITY_EVENTS = 80_000


class LegacyBackend(Backend):
    bytes_per_event = 200
    can_trace = True

    def __init__(self, options: Options, timeline: Timeline) -> None:
        self._options = options
        self._with_shapes = options.record_shapes or options.with_flops or options.profile_communication
        # The count leaves out allocations, of which there are up to two for each operator.
        self.capacity_events = _CAPACITY_EVENTS // (1 + self._with_shapes + options.profile_memory)
        self._timeline = timeline
        self._threads: list[list[Any]] = []
        self._ranges_before = self._events = self._own_events = 0

    def start(self) -> None:
        options = self._options
        self._ranges_before = legacy.ranges_so_far() or 0
        self._backward = kineto.BackwardForecast()
        self._events = self._own_events = 0
        self._native_thread = threads.get_native_id()
        self._started_ns = time.time_ns()
        self._open_ranges = ranges.OpenRanges()
        try:
            if options.with_flops:
                legacy.hide_flops_warnings()
            # This comes last. A failure after it would leave the profiler running, in the way of the job's.
            legacy.start(
                shapes=self._with_shapes or self.with_shapes,
                memory=options.profile_memory,
                flops=options.with_flops,
            )
        except Exception:
            legacy.restore_warnings()
            self._open_ranges.forget()
            raise

    def begin_step(self, index: int | None) -> None:
        self._own_events += index is not None
        self._timeline.begin_step(index)

    def events(self) -> int:
        """Only the sampling thread can count, so the recorded one gets its latest figure."""
        if (now := legacy.ranges_so_far()) is not None:
            self._ranges_before += 1  # the range that counted
            self._events = now - self._ranges_before
        return self._events

    def has_events(self) -> bool:
        return self._events > self._own_events

    def events_in_backward(self) -> int:
        return self._backward.next_events()

    def stop(self) -> None:
        try:
            self._open_ranges.end_all()
            self.begin_step(None)
        finally:
            legacy.restore_warnings()
            self._threads = legacy.stop()

    def discard(self, *, orphaned: bool) -> None:
        self.stop()
        self._threads = []

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        threads, self._threads = self._threads, []
        trace = legacy_trace.Conversion(threads, self._native_thread, self._with_shapes or self.with_shapes)
        del threads
        events = max(trace.ranges - self._own_events, 0)
        capture = Capture(events=events, range_left_open=trace.range_left_open)
        if not self._options.enable_cpu_profiling:  # this profiler cannot be told to leave them out
            trace.events = [event for event in trace.events if event["cat"] != "cpu_op"]
        if trace.events:
            stamped = {**metadata, "baseTimeNanoseconds": self._started_ns}
            legacy_trace.store(capture, trace.events, stamped, limit_bytes)
        return capture
