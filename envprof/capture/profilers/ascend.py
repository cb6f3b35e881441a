"""Operators, kernels and counters on Ascend, through `torch_npu.profiler`."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from envprof.capture.compat import machine, npu, ranges
from envprof.capture.profilers import ascend_trace, legacy_trace
from envprof.capture.profilers.base import Capture
from envprof.capture.profilers.device import DeviceRecorder
from envprof.messages import InputError, Message

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

# torch_npu streams events to disk and does not count them. This rate bounds a window until one is measured.
_ASSUMED_EVENTS_PER_S = 5000.0


def _give_way() -> None:
    from envprof.capture import dispatch  # it imports the recorders

    dispatch.HOOKS.job_profiler_starting(True)


class AscendRecorder(DeviceRecorder):
    """Until the job has initialised the NPU, its windows are Kineto's, with the CPU's operators."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._npu_session: npu.Session | None = None
        self._scratch: Path | None = None  # set while a window is torch_npu's
        self._npu_events_per_s = _ASSUMED_EVENTS_PER_S

    def start(self) -> None:
        self._scratch = None
        if not machine.device_ready("npu"):
            super().start()
            return
        self._npu_started_s = time.monotonic()
        self._scratch = Path(tempfile.mkdtemp(prefix="envprof-"))
        self._npu_ranges = ranges.OpenRanges()
        if not npu.job_is_profiling():
            self._device.wait()
            self._npu_session = npu.Session(self._recording.options, self._scratch)
            self._npu_session.start(_give_way)
        self._npu_recorded = self._npu_session is not None

    def events(self) -> int:
        if self._scratch is None:
            return super().events()
        return int((time.monotonic() - self._npu_started_s) * self._npu_events_per_s)

    def has_events(self) -> bool:
        return self._scratch is not None or super().has_events()

    def abandon(self) -> None:
        if self._scratch is None:
            super().abandon()

    def events_in_backward(self) -> int:
        return super().events_in_backward() if self._scratch is None else 0

    def begin_step(self, index: int | None) -> None:
        if self._scratch is None:
            super().begin_step(index)
        else:
            self._timeline.begin_step(index)

    def stop(self) -> None:
        if self._scratch is None:
            super().stop()
            return
        try:
            self._npu_ranges.end_all()
            self.begin_step(None)
        finally:
            self._npu_elapsed_s = time.monotonic() - self._npu_started_s
            session, self._npu_session = self._npu_session, None
            if session and machine.device_ready("npu"):  # a forked child's is not
                session.stop()

    def discard(self, *, orphaned: bool) -> None:
        if self._scratch is None:
            super().discard(orphaned=orphaned)
            return
        self.stop()
        if machine.device_ready("npu"):  # the folder is the parent's
            shutil.rmtree(self._scratch, ignore_errors=True)

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        if self._scratch is None:
            return super().collect(metadata, limit_bytes)
        capture = Capture()
        try:
            if not self._npu_recorded:
                raise InputError("the job's own profiler was running")
            self._convert(capture, npu.parse(self._scratch), metadata, limit_bytes)
        except InputError as error:
            text = f"a window of torch_npu's profiler is missing: {error}. Steps are still timed."
            self._recording.tell(Message("ascend-window-lost", text))
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        return capture

    def _convert(
        self, capture: Capture, output: Path, metadata: Mapping[str, object], limit_bytes: int
    ) -> None:
        trace = ascend_trace.Conversion(output)
        capture.events = trace.host_events
        self._npu_events_per_s = max(capture.events / self._npu_elapsed_s, _ASSUMED_EVENTS_PER_S / 10)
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
