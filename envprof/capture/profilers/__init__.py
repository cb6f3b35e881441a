"""What records inside windows: one file per profiler."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.compat import accelerator, machine, names
from envprof.capture.compat.legacy import available as legacy_is_available
from envprof.capture.profilers import user
from envprof.capture.profilers.base import NoRecorder, Recorder
from envprof.capture.profilers.pytorch import KinetoRecorder
from envprof.capture.profilers.timeline import Timeline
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
    uses_legacy = options.profiler == "legacy" and _legacy_works(recording)
    if options.device == "cuda" and accelerator.under_nsight() and not uses_legacy:
        from envprof.capture.profilers.nsight import NsightRecorder

        return NsightRecorder(recording)
    timeline = Timeline()
    recorder = _host_recorder(recording, timeline, uses_legacy=uses_legacy)
    recorder.observers = [timeline]
    if options.device == "cpu" or uses_legacy or not options.enable_cuda_profiling:
        return recorder
    return _with_device(recording, timeline, recorder)


def _host_recorder(recording: Recording, timeline: Timeline, *, uses_legacy: bool) -> Recorder:
    """Where torch may have a device, even a Kineto session without one does harm.

    Up to torch 2.12 it starts the driver. From 2.13 on, no later session in the process gets kernels.
    """
    if not uses_legacy and recording.options.device == "cpu" and not machine.may_have_device():
        return KinetoRecorder(recording.options, timeline)
    if not legacy_is_available():
        text = "this torch no longer has the legacy profiler, so only windows with a device have operators."
        recording.tell(Message("legacy-unavailable", text))
        return NoRecorder()
    from envprof.capture.profilers.legacy import LegacyRecorder

    return LegacyRecorder(recording.options, timeline)


def _with_device(recording: Recording, timeline: Timeline, on_host: Recorder) -> Recorder:
    from envprof.capture.profilers.switching import ReopenWithDevice, SwitchingRecorder

    ready = accelerator.Accelerator(recording.options.device).ready
    observers = [timeline, ReopenWithDevice(recording, ready, ("startup", "process"))]
    on_device: Recorder
    if recording.options.device == "npu":
        from envprof.capture.profilers.ascend import AscendRecorder

        on_device = AscendRecorder(recording, timeline)
    else:
        from envprof.capture.profilers.device import DeviceRecorder

        observers.append(on_device := DeviceRecorder(recording, timeline))
    recorder = SwitchingRecorder(on_host, on_device, ready)
    recorder.observers = observers
    return recorder


def _legacy_works(recording: Recording) -> bool:
    if not legacy_is_available():
        text = "this torch no longer has the legacy profiler; using profiler pytorch."
        recording.tell(Message("legacy-unavailable", text))
        return False
    if recording.options.device != "cpu":
        text = "the legacy profiler records operators on the host only; use profiler pytorch for kernels."
        recording.tell(Message("legacy-host-only", text))
    return True
