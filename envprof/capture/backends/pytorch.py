"""Operators and kernels, through torch's Kineto profiler."""

from __future__ import annotations

import contextlib
import errno
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from envprof.capture.backends.operators import OperatorBackend
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import kineto, ranges
from envprof.capture.windows.backend import Capture
from envprof.options import Options
from envprof.originals import os, time
from envprof.tracefile import own
from envprof.tracefile.write import finish_trace

# Stopping takes about 1.6 kB an event, so this many peak near 240 MB.
_CAPACITY_EVENTS = 150_000
_BYTES_PER_EVENT = 300
_ASSUMED_EVENTS_PER_S = 200_000.0
_END_MARK = "envprof: end of window"
_RUNTIME_CALL = re.compile(r"(?:cuda|cu|hip|ur|ze)[A-Z]")


class KinetoBackend(OperatorBackend):
    def __init__(self, options: Options, timeline: Timeline, device: str | None = None) -> None:
        super().__init__(options, timeline)
        shapes, memory = self._always_shapes, options.profile_memory
        # The event count leaves out allocations, of which there are up to two for each operator.
        self.capacity_events = int(_CAPACITY_EVENTS / (1 + 1.5 * shapes + 2 * memory))
        self.bytes_per_event = _BYTES_PER_EVENT + 150 * shapes + 300 * memory
        self._result: Any = None
        self._traced_device = device
        self._session: kineto.Session | None = None
        self._events_per_s = _ASSUMED_EVENTS_PER_S

    def prepare(self) -> kineto.Session:
        """Does the costly part of starting, unless that is done already."""
        if self._session is None or self._session is not kineto.prepared:
            options = self._options
            self._session = kineto.Session(
                with_operators=options.enable_cpu_profiling,
                use_device=self._traced_device,
                record_shapes=self._always_shapes,
                profile_memory=options.profile_memory,
                with_flops=options.with_flops,
            )
            self._session.prepare()
        return self._session

    def start(self) -> None:
        session = self.prepare()
        self._started_s = time.monotonic()
        # Without operators, torch's count says nothing of how many kernels there are.
        counted = self._options.enable_cpu_profiling or not self._traced_device
        self._events_before = kineto.events_so_far() if counted else None
        self._begin_ranges()
        try:
            session.start(with_shapes=self.with_shapes)
        except Exception:
            self._open_ranges.forget()
            raise

    def events(self) -> int:
        now = kineto.events_so_far()
        if now is None or self._events_before is None:
            return int((time.monotonic() - self._started_s) * self._events_per_s)
        return now - self._events_before

    def has_events(self) -> bool:
        return self._events_before is not None and self.events() > 0

    def stop(self) -> None:
        assert self._session
        try:
            self._end_ranges()
            # This mark tells which of the profiler's thread numbers is ours.
            ranges.close_range(ranges.open_range(_END_MARK))
            self._own_events += 1
        finally:
            self._elapsed_s = time.monotonic() - self._started_s
            self._result = self._session.stop()

    def abandon(self) -> None:
        assert self._session
        self._session.abandon()

    def discard(self, *, orphaned: bool) -> None:
        assert self._session
        try:
            self._end_ranges()
        finally:
            if orphaned:
                self._session.stop_orphaned()
            else:
                self._session.stop()

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        events = self._result.events()
        total = len(events)
        self._events_per_s = max(2 * total / self._elapsed_s, _ASSUMED_EVENTS_PER_S / 10)
        survey = self._survey = _Survey(events, self._options.with_flops)
        if self._traced_device:
            survey.count_device_work(events)
        left_open = survey.thread is not None and kineto.range_left_open(self._result, events, survey.thread)
        del events
        count = max(total - self._own_events - survey.uncounted, 0)
        capture = Capture(events=count, range_left_open=left_open)
        if len(survey.categories) < total:
            with tempfile.TemporaryDirectory(prefix="envprof-") as scratch:
                raw = Path(scratch, "trace.json")
                try:
                    self._result.save(str(raw))
                except RuntimeError as error:  # earlier versions leave a short file, and say nothing
                    raise OSError(errno.EIO, str(error).rpartition(": ")[2], str(raw)) from None
                self._result = None
                _finish(capture, raw, survey, metadata, limit_bytes)
        self._result = None
        return capture


class _Survey:
    """Collects from the events what torch's exported file lacks."""

    def __init__(self, events: list[Any], with_flops: bool) -> None:
        self.names: dict[int, str] = {}
        self.categories: dict[int, str] = {}
        self.args: dict[int, dict[str, int]] = {}
        self.uncounted = 0  # allocations, and the ranges of our collectors
        self.thread: int | None = None
        self.has_device_work = self.has_runtime_calls = self.has_launches = False
        for event in events:
            try:
                name = event.name()
            except UnicodeDecodeError:
                continue
            if name == _END_MARK:
                if not event.linked_correlation_id():
                    self.thread = event.start_thread_id()
                    self.categories[event.correlation_id()] = "envprof"
            elif name == "[memory]" or name.startswith(own.PREFIX):
                self.uncounted += 1
            elif with_flops and (flops := kineto.flops(event, name)):
                self.args[event.correlation_id()] = {"flops": flops}
            elif not _survives_export(name) and event.device_type().name == "CPU":
                self.names[event.correlation_id()] = name

    def count_device_work(self, events: list[Any]) -> None:
        """Stops at the first kernel or copy, since the calls matter only if there is none."""
        for event in events:
            if event.device_type().name != "CPU" and not event.is_user_annotation():
                self.has_device_work = True
                return
            with contextlib.suppress(UnicodeDecodeError):
                if _RUNTIME_CALL.match(name := event.name()):
                    self.has_runtime_calls = True
                    self.has_launches |= "Launch" in name


def _survives_export(name: str) -> bool:
    return name.isascii() and name.isprintable() and '"' not in name and "\\" not in name


def _finish(
    capture: Capture, raw: Path, survey: _Survey, metadata: Mapping[str, object], limit_bytes: int
) -> None:
    """Stores the export in `capture`, less its tail if it does not fit `limit_bytes`."""
    raw_bytes = raw.stat().st_size
    keep_bytes = min(raw_bytes, limit_bytes)
    while keep_bytes >= min(raw_bytes, 16 * 1024):
        capture.truncated = keep_bytes < raw_bytes
        os.truncate(raw, keep_bytes)
        trace = finish_trace(
            raw, names=survey.names, categories=survey.categories, args=survey.args, metadata=metadata
        )
        if trace.size_bytes <= limit_bytes:
            capture.trace, capture.size_bytes = trace.data, trace.size_bytes
            capture.messages = [] if capture.truncated else trace.messages
            return
        keep_bytes -= trace.size_bytes - limit_bytes + 1024
    capture.truncated = True
