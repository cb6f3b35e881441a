"""Operators, kernels and counters on Ascend, through `torch_npu.profiler`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from envprof.capture.backends import ascend_trace, legacy_trace
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import npu, ranges
from envprof.capture.compat.accelerator import Accelerator
from envprof.capture.context import Context
from envprof.capture.hooks import install
from envprof.capture.windows.backend import Backend, Capture
from envprof.messages import InputError, Message
from envprof.originals import time

# torch_npu streams events to disk and does not count them. This rate bounds a window until one is measured.
_ASSUMED_EVENTS_PER_S = 5000.0


def _give_way() -> None:
    if install.installed:
        install.installed.job_profiler_starting(True)


class AscendBackend(Backend):
    """Only for an NPU that the job has initialised."""

    capacity_events = 150_000
    bytes_per_event = 300

    def __init__(self, context: Context, timeline: Timeline) -> None:
        self._context = context
        self._timeline = timeline
        self._device = Accelerator("npu")
        self._session: npu.Session | None = None
        self._started_s = time.monotonic()
        self._events_per_s = _ASSUMED_EVENTS_PER_S

    def start(self) -> None:
        self._started_s = time.monotonic()
        self._scratch = Path(tempfile.mkdtemp(prefix="envprof-"))
        self._open_ranges = ranges.OpenRanges()
        if not npu.job_is_profiling():
            self._device.wait()
            self._session = npu.Session(self._context.options, self._scratch)
            self._session.start(_give_way)
        self._recorded = self._session is not None

    def events(self) -> int:
        return int((time.monotonic() - self._started_s) * self._events_per_s)

    def has_events(self) -> bool:
        return True

    def begin_step(self, index: int | None) -> None:
        self._timeline.begin_step(index)

    def stop(self) -> None:
        try:
            self._open_ranges.end_all()
            self.begin_step(None)
        finally:
            self._elapsed_s = time.monotonic() - self._started_s
            session, self._session = self._session, None
            if session and self._device.ready():  # a forked child's is not
                session.stop()

    def discard(self, *, orphaned: bool) -> None:
        self.stop()
        if self._device.ready():  # the folder is the parent's
            shutil.rmtree(self._scratch, ignore_errors=True)

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        capture = Capture()
        try:
            if not self._recorded:
                raise InputError("the job's own profiler was running")
            self._convert(capture, npu.parse(self._scratch), metadata, limit_bytes)
        except InputError as error:
            text = f"a window of torch_npu's profiler is missing: {error}. Steps are still timed."
            self._context.note(Message("ascend-window-lost", text))
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return capture

    def _convert(
        self, capture: Capture, output: Path, metadata: Mapping[str, object], limit_bytes: int
    ) -> None:
        trace = ascend_trace.Conversion(output)
        capture.events = trace.host_events
        self._events_per_s = max(capture.events / self._elapsed_s, _ASSUMED_EVENTS_PER_S / 10)
        tables_bytes = 0
        for table in sorted(output.glob("*.csv"), key=lambda path: path.stat().st_size):
            if tables_bytes + table.stat().st_size > limit_bytes // 2:
                capture.truncated = True
                break
            capture.files[table.name] = table.read_bytes()
            tables_bytes += len(capture.files[table.name])
        stamped = {**metadata, "baseTimeNanoseconds": trace.base_ns}
        legacy_trace.store(capture, trace.events, stamped, limit_bytes - tables_bytes)
        capture.size_bytes += tables_bytes
        # Whether a native range outlasted the window cannot be seen here, so go by the stack.
        capture.range_left_open = ranges.native_range_holder() is not None
