"""One backend until the job has initialised its device, and another from then on."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

from envprof.capture.context import ALL_PHASES, Collector, Needs, WindowContext
from envprof.capture.steps import phases
from envprof.capture.windows.backend import Backend, Capture
from envprof.messages import Message
from envprof.store.records import WindowKind


class SwitchingBackend(Backend):
    def __init__(self, on_host: Backend, on_device: Backend, device_is_ready: Callable[[], bool]) -> None:
        self._on_host, self._on_device = on_host, on_device
        self._device_is_ready = device_is_ready
        self.can_trace = on_host.can_trace and on_device.can_trace
        self._use(on_host)

    def _use(self, backend: Backend) -> None:
        self._backend = backend
        self.capacity_events, self.bytes_per_event = backend.capacity_events, backend.bytes_per_event
        self.survives_fork = backend.survives_fork

    def start(self) -> None:
        self._use(self._on_device if self._device_is_ready() else self._on_host)
        self._backend.with_shapes = self.with_shapes
        self._backend.start()

    def begin_step(self, index: int | None) -> None:
        self._backend.begin_step(index)

    def events(self) -> int:
        return self._backend.events()

    def has_events(self) -> bool:
        return self._backend.has_events()

    def abandon(self) -> None:
        self._backend.abandon()

    def events_in_backward(self) -> int:
        return self._backend.events_in_backward()

    def stop(self) -> None:
        self._backend.stop()

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        return self._backend.collect(metadata, limit_bytes)

    def discard(self, *, orphaned: bool) -> None:
        self._backend.discard(orphaned=orphaned)


class ReopenWithDevice(Collector):
    """A window that opened before the job initialised its device sees no kernels, so a new segment follows.

    Windows of other `kinds` are left whole, and get a message.
    """

    needs = Needs("slow_path", ALL_PHASES)

    def __init__(
        self, context: WindowContext, ready: Callable[[], object], kinds: Container[WindowKind]
    ) -> None:
        self._context = context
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
            self._context.poll(phases.current.thread)

    def tick(self) -> None:
        if self._waiting:  # for a program that reaches no hook
            self._ask_to_reopen()

    def close(self) -> None:
        if self._early_window and self._context.ending and self._ready():
            text = (
                f"window {self._early_window} has no kernels, because it opened before the job first used "
                "its device. Raise schedule.skip_first to record later steps."
            )
            self._context.note(Message("device-window-early", text))

    def _ask_to_reopen(self) -> bool:
        windows = self._context.windows
        if not (windows and (segment := windows.segment) and self._ready()):
            return False
        segment.close_requested = windows.needs_poll = True
        return True
