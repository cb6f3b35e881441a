"""Under Nsight, which owns CUPTI: NVTX ranges and a capture range for each scheduled window."""

from __future__ import annotations

from typing import Any

import torch

from envprof.capture.backends.switching import ReopenWithDevice
from envprof.capture.backends.timeline import Timeline
from envprof.capture.compat.accelerator import Accelerator
from envprof.capture.context import ALL_PHASES, Collector, Needs, WindowContext
from envprof.capture.steps.phases import NAMES
from envprof.capture.windows.backend import Backend
from envprof.messages import Message
from envprof.store.records import WindowKind

_cuda: Any = torch.cuda


class _Nvtx(Timeline):
    """Uses ranges with handles, because a pushed range could be ended by one of the job's own pops."""

    needs = Needs("every", ALL_PHASES)

    def __init__(self, context: WindowContext) -> None:
        super().__init__(_cuda.nvtx.range_start, _cuda.nvtx.range_end)
        self._options = context.options
        self._device = Accelerator("cuda")
        self._capturing = False
        self._step: int | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        # By default Nsight ends with the first capture range, which must therefore not be the start-up.
        if kind == "startup" or not self._device.in_use():
            return
        self._wait_for_device()
        _cuda.profiler.start()
        self._capturing = True
        self.begin_step(self._step)
        super().window_opened(name, kind)

    def window_closing(self) -> None:
        super().window_closing()
        self.begin_step(None)
        if self._capturing:
            self._capturing = False
            if self._device.ready():  # a forked child's is not
                self._wait_for_device()
                _cuda.profiler.stop()

    def begin_step(self, index: int | None) -> None:
        self._step = index
        super().begin_step(index if self._capturing else None)

    def entered(self, phase: int, subject: object) -> None:
        self.region_entered(NAMES[phase])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self.region_left(NAMES[phase])

    def _wait_for_device(self) -> None:
        if self._options.sync_enable:
            self._device.wait()


class NsightBackend(Backend):
    """Its windows are empty, because the events go to Nsight's own report."""

    def __init__(self, context: WindowContext) -> None:
        self._nvtx = _Nvtx(context)
        self.collectors: list[Collector] = [
            self._nvtx,
            ReopenWithDevice(context, Accelerator("cuda").in_use, ("process",)),
        ]
        context.note(
            Message(
                "nsight",
                "the job runs under Nsight, so envprof records no operators or kernels itself. It marks the "
                "scheduled steps for nsys profile --capture-range=cudaProfilerApi.",
            )
        )

    def begin_step(self, index: int | None) -> None:
        self._nvtx.begin_step(index)
