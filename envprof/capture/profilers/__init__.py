"""What records inside windows: one file per profiler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.compat import accelerator, names
from envprof.capture.compat.legacy import available as legacy_is_available
from envprof.capture.profilers import user
from envprof.capture.profilers.base import Recorder
from envprof.capture.profilers.device import DeviceRecorder
from envprof.messages import Message

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def make_recorder(recording: Recording) -> Recorder | None:
    """None if this process has no windows. The rarer profilers are imported only if they are chosen."""
    options = recording.options
    if options.profiler == "simple" or user.is_named(options.profiler):
        return None
    if not options.op_time or not names.has("kineto", "safe-windows", "dynamo"):
        return None
    if options.profiler == "advanced":
        from envprof.capture.profilers.advanced import CallRecorder

        return CallRecorder(recording)
    if options.profiler == "legacy" and _legacy_works(recording):
        from envprof.capture.profilers.legacy import LegacyRecorder

        return LegacyRecorder(recording)
    if options.device == "npu":
        from envprof.capture.profilers.ascend import AscendRecorder

        return AscendRecorder(recording)
    if options.device == "cuda" and accelerator.under_nsight():
        from envprof.capture.profilers.nsight import NsightRecorder

        return NsightRecorder(recording)
    return DeviceRecorder(recording)


def _legacy_works(recording: Recording) -> bool:
    if not legacy_is_available():
        text = "this torch no longer has the legacy profiler; using profiler pytorch."
        recording.tell(Message("legacy-unavailable", text))
        return False
    if recording.options.device != "cpu":
        text = "the legacy profiler records operators on the host only; use profiler pytorch for kernels."
        recording.tell(Message("legacy-host-only", text))
    return True
