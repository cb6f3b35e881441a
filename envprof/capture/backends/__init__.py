"""What records inside windows: one file per profiler."""

from __future__ import annotations

from envprof.capture.backends import user
from envprof.capture.backends.pytorch import KinetoBackend
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import accelerator, machine, names
from envprof.capture.compat.legacy import available as legacy_is_available
from envprof.capture.context import Collector, WindowContext
from envprof.capture.windows.backend import Backend
from envprof.messages import Message


def make_backend(context: WindowContext) -> tuple[Backend | None, list[Collector]]:
    """The backend, or None if there are no windows, and the collectors through which it follows the job.

    The rarer backends are imported only if they are chosen.
    """
    options = context.options
    if options.profiler == "simple" or user.is_named(options.profiler):
        return None, []
    if not options.op_time or not names.has("kineto", "safe-windows", "dynamo"):
        return None, []
    if options.profiler == "advanced":
        from envprof.capture.backends.cprofile import CallBackend

        calls = CallBackend(context)
        return calls, [calls]
    uses_legacy = options.profiler == "legacy" and _legacy_works(context)
    if options.device == "cuda" and accelerator.under_nsight() and not uses_legacy:
        from envprof.capture.backends.nsight import NsightBackend

        nsight = NsightBackend(context)
        return nsight, nsight.collectors
    timeline = Timeline()
    backend = _host_backend(context, timeline, uses_legacy=uses_legacy)
    if options.device == "cpu" or uses_legacy or not options.enable_cuda_profiling:
        return backend, [timeline]
    return _with_device(context, timeline, backend)


def _host_backend(context: WindowContext, timeline: Timeline, *, uses_legacy: bool) -> Backend:
    """Uses the legacy profiler if torch may have a device, because a CPU-only Kineto session does harm.

    Up to torch 2.12 it starts the driver. From 2.13 on, no later session in the process gets kernels.
    """
    if not uses_legacy and context.options.device == "cpu" and not machine.may_have_device():
        return KinetoBackend(context.options, timeline)
    if not legacy_is_available():
        text = "this torch no longer has the legacy profiler, so only windows with a device have operators."
        context.note(Message("legacy-unavailable", text))
        return Backend()
    from envprof.capture.backends.legacy import LegacyBackend

    return LegacyBackend(context.options, timeline)


def _with_device(
    context: WindowContext, timeline: Timeline, on_host: Backend
) -> tuple[Backend, list[Collector]]:
    from envprof.capture.backends.switching import ReopenWithDevice, SwitchingBackend

    ready = accelerator.Accelerator(context.options.device).ready
    collectors = [timeline, ReopenWithDevice(context, ready, ("startup", "process"))]
    on_device: Backend
    if context.options.device == "npu":
        from envprof.capture.backends.ascend import AscendBackend

        on_device = AscendBackend(context, timeline)
    else:
        from envprof.capture.backends.device import DeviceBackend

        collectors.append(on_device := DeviceBackend(context, timeline))
    return SwitchingBackend(on_host, on_device, ready), collectors


def _legacy_works(context: WindowContext) -> bool:
    if not legacy_is_available():
        text = "this torch no longer has the legacy profiler; using profiler pytorch."
        context.note(Message("legacy-unavailable", text))
        return False
    if context.options.device != "cpu":
        text = "the legacy profiler records operators on the host only; use profiler pytorch for kernels."
        context.note(Message("legacy-host-only", text))
    return True
