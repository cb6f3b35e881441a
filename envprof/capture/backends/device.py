"""Kineto windows with a device's kernels."""

from __future__ import annotations

import math
from collections.abc import Mapping

from envprof.capture.backends.pytorch import KinetoBackend
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat import accelerator, cupti, kineto, names
from envprof.capture.context import Collector, Needs, WindowContext
from envprof.capture.steps import phases
from envprof.capture.windows.backend import Capture
from envprof.messages import Message
from envprof.originals import os
from envprof.store import steps


class DeviceBackend(KinetoBackend, Collector):
    """Only for a device that the job has initialised.

    As a collector it prepares the device's tracing in the warm-up step, and ends it when no window is near.
    """

    needs = Needs("slow_path")
    survives_fork = names.has("fork-in-window")

    def __init__(self, context: WindowContext, timeline: Timeline) -> None:
        super().__init__(context.options, timeline, context.options.device)
        self._context = context
        self._device = accelerator.Accelerator(context.options.device)
        self._pid = os.getpid()
        self._has_steps = False

    def start(self) -> None:
        self._prepare()
        self._wait_for_device()  # or earlier steps' kernels would be in the window
        self._has_steps = False
        super().start()
        kineto.announce_to_compiled_code()

    def begin_step(self, index: int | None) -> None:
        self._has_steps |= bool(index)
        super().begin_step(index)

    def stop(self) -> None:
        # A teardown ends with the job's next CUDA call. At exit none comes, and Kineto would wait for it.
        if self._is_last_for_now() and not self._context.ending and not kineto.job_has_kineto:
            cupti.request_teardown()
        kineto.withdraw_announcement()
        try:
            self._wait_for_device()  # or the last step's kernels would be missing
        finally:
            super().stop()

    def discard(self, *, orphaned: bool) -> None:
        kineto.withdraw_announcement()
        if os.getpid() == self._pid:
            super().discard(orphaned=orphaned)
        else:
            self._end_ranges()
            kineto.stop_in_forked_child()

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        capture = super().collect(metadata, limit_bytes)
        if self._has_steps and not self._survey.has_device_work:
            text = f"a window has no kernels, so device time is unknown: {self._why_no_kernels()}."
            self._context.note(Message("device-no-kernels", text))
        if cupti.variable_is_ours():
            self._wait_for_device()  # this call, rather than one of the job's, pays for the teardown
        return capture

    def _why_no_kernels(self) -> str:
        device = self._options.device
        if not kineto.supports(device):
            return f"this build of torch cannot trace {device}"
        if self._survey.has_launches:
            return "the driver gave no records of them. Check that it permits profiling and fits this torch"
        if self._survey.has_runtime_calls:
            return "the job launched none in the recorded steps. Check that the model is on the device"
        return (
            "the device's tracing did not start. Another tool may be attached, the driver may not permit "
            "profiling, or an earlier CPU-only torch.profiler may have switched it off for this process"
        )

    def _prepare(self) -> None:
        cupti.allow_attaching_again()
        self.prepare()
        cupti.note_attached()

    def _wait_for_device(self) -> None:
        if self._options.sync_enable:
            self._device.wait()

    def _is_last_for_now(self) -> bool:
        context = self._context
        return not context.records_windows() or not context.plan.window_is_near()

    # As a collector.

    def step_began(self, step: int | None) -> None:
        context = self._context
        cupti.withdraw_old_request()
        if context.records_windows() and context.plan.is_warm_up():
            if self._kineto_is_free():
                with context.own_work(phases.current.thread):
                    self._prepare()
                context.rows.flags |= steps.RECORDED
        elif cupti.attached and self._is_last_for_now() and cupti.may_tear_down() and self._kineto_is_free():
            with context.own_work(phases.current.thread):  # only a session that stops can tear it down
                self._prepare()
                cupti.request_teardown()
                kineto.cancel_prepared()
        context.wake_at(self, 0 if cupti.attached and cupti.may_tear_down() else math.inf)

    def _kineto_is_free(self) -> bool:
        windows = self._context.windows
        return self._device.ready() and windows is not None and windows.profiler_is_free()

    def close(self) -> None:
        if os.getpid() != self._pid:
            kineto.forget_prepared()
            cupti.note_attached(by_job=True)
        elif self._session is kineto.prepared and self._kineto_is_free():
            kineto.cancel_prepared()
        elif cupti.variable_is_ours():
            self._wait_for_device()  # a teardown may still be waiting for a CUDA call
            cupti.withdraw_old_request()
