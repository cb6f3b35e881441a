"""Kineto windows with the job's regions in them, and with the care that a device needs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container
from typing import TYPE_CHECKING

from envprof.capture import phases
from envprof.capture.compat import accelerator
from envprof.capture.observer import Observer
from envprof.capture.profilers.pytorch import KinetoRecorder
from envprof.capture.profilers.timeline import ObservingRecorder, Timeline
from envprof.capture.windows import Windows
from envprof.store.records import WindowKind

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


class DeviceRecorder(KinetoRecorder, ObservingRecorder):
    def __init__(self, recording: Recording) -> None:
        options = recording.options
        super().__init__(options)
        self._recording = recording
        self._device = accelerator.Accelerator(options.device)
        self._timeline = Timeline()
        self._traces_device = False
        self.observers = [self._timeline]
        if options.device != "cpu" and options.enable_cuda_profiling:
            self.observers.append(ReopenWithDevice(recording, self._device.ready, ("startup", "process")))

    def start(self) -> None:
        self._wait_for_device()  # or earlier steps' kernels would be in the window
        options = self._recording.options
        self._traces_device = options.enable_cuda_profiling and self._device.ready()
        super().start()

    def begin_step(self, index: int | None) -> None:
        with self._timeline.before_step(index):
            super().begin_step(index)

    def stop(self) -> None:
        # Detaching ends with the job's next CUDA call. At exit none comes, and Kineto would wait for it.
        recording = self._recording
        detach = self._traces_device and recording.options.device == "cuda" and not recording.ending
        with contextlib.ExitStack() as stack:
            if detach:
                stack.enter_context(accelerator.detaching_cupti())
            stack.callback(super().stop)
            self._wait_for_device()  # or the last step's kernels would be missing

    def _wait_for_device(self) -> None:
        if self._recording.options.sync_enable:
            self._device.wait()


class ReopenWithDevice(Observer):
    """A window that opened before the job initialised its device sees no kernels, so a new part follows.

    A scheduled window is left whole, and the next one has them.
    """

    windows_only = True

    def __init__(
        self, recording: Recording, ready: Callable[[], object], kinds: Container[WindowKind]
    ) -> None:
        self._recording = recording
        self._ready = ready
        self._kinds = kinds
        self._waiting = False

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._waiting = kind in self._kinds and not self._ready()

    def window_closing(self) -> None:
        self._waiting = False

    def entered(self, phase: int, subject: object) -> None:
        if self._waiting and self._ask_to_reopen():
            self._recording.poll(phases.current.thread)

    def tick(self) -> None:
        if self._waiting:  # for a program that reaches no hook
            self._ask_to_reopen()

    def _ask_to_reopen(self) -> bool:
        windows = self._recording.windows
        if not (isinstance(windows, Windows) and (part := windows.part) and self._ready()):
            return False
        part.close_requested = windows.attention = True
        return True
