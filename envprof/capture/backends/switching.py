"""One recorder until the job has initialised its device, and another from then on."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING

from envprof.capture import phases
from envprof.capture.observer import Observer
from envprof.capture.profilers.base import Capture, Recorder
from envprof.capture.windows import Windows
from envprof.messages import Message
from envprof.store.records import WindowKind

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


class SwitchingRecorder(Recorder):
    def __init__(self, on_host: Recorder, on_device: Recorder, device_is_ready: Callable[[], bool]) -> None:
        self._on_host, self._on_device = on_host, on_device
        self._device_is_ready = device_is_ready
        self._use(on_host)

    def _use(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.capacity_events, self.bytes_per_event = recorder.capacity_events, recorder.bytes_per_event
        self.survives_fork = recorder.survives_fork

    def start(self) -> None:
        self._use(self._on_device if self._device_is_ready() else self._on_host)
        self._recorder.start()

    def begin_step(self, index: int | None) -> None:
        self._recorder.begin_step(index)

    def events(self) -> int:
        return self._recorder.events()

    def has_events(self) -> bool:
        return self._recorder.has_events()

    def abandon(self) -> None:
        self._recorder.abandon()

    def events_in_backward(self) -> int:
        return self._recorder.events_in_backward()

    def stop(self) -> None:
        self._recorder.stop()

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        return self._recorder.collect(metadata, limit_bytes)

    def discard(self, *, orphaned: bool) -> None:
        self._recorder.discard(orphaned=orphaned)


class ReopenWithDevice(Observer):
    """A window that opened before the job initialised its device sees no kernels, so a new part follows.

    Windows of other `kinds` are left whole, and get a message.
    """

    windows_only = True

    def __init__(
        self, recording: Recording, ready: Callable[[], object], kinds: Container[WindowKind]
    ) -> None:
        self._recording = recording
        self._ready = ready
        self._kinds = kinds
        self._waiting = False
        self._early_window: str | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        is_early = not self._ready()
        self._waiting = is_early and kind in self._kinds
        if kind == "scheduled":
            self._early_window = name if is_early else None

    def window_closing(self) -> None:
        self._waiting = False

    def entered(self, phase: int, subject: object) -> None:
        if self._waiting and self._ask_to_reopen():
            self._recording.poll(phases.current.thread)

    def tick(self) -> None:
        if self._waiting:  # for a program that reaches no hook
            self._ask_to_reopen()

    def close(self) -> None:
        if self._early_window and self._recording.ending and self._ready():
            text = (
                f"window {self._early_window} has no kernels, because it opened before the job first used "
                "its device. Raise schedule.skip_first to record later steps."
            )
            self._recording.tell(Message("device-window-early", text))

    def _ask_to_reopen(self) -> bool:
        windows = self._recording.windows
        if not (isinstance(windows, Windows) and (part := windows.part) and self._ready()):
            return False
        part.close_requested = windows.attention = True
        return True
