"""Leaves compilation out of a window that records shapes, which would change what is compiled."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.compat import causes, symbolic
from envprof.capture.observer import Observer
from envprof.store.records import WindowKind

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


class SymbolicShapes(Observer):
    windows_only = True

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._shield: symbolic.Shield | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if symbolic.available():
            self._shield = symbolic.Shield()
        else:
            effect = "recording shapes may make torch.compile compile for each size"
            self._recording.tell(causes.unsupported("autograd._enable_record_function", effect))

    def entered(self, phase: int, subject: object) -> None:
        if shield := self._shield:
            shield.update()  # not every way of compiling announces its end

    def window_closing(self) -> None:
        shield, self._shield = self._shield, None
        if shield:
            shield.remove()
