"""Leaves compilation out of a window that records shapes, which would change what is compiled."""

from __future__ import annotations

from envprof.capture.compat import names, symbolic
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.store.records import WindowKind


class SymbolicShapes(Collector):
    def __init__(self, context: Context, in_all_windows: bool) -> None:
        self._in_all_windows = in_all_windows
        self._context = context
        self._shield: symbolic.Shield | None = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if not self._in_all_windows and kind != "traced":
            return
        if symbolic.available():
            self._shield = symbolic.Shield()
            self._context.subscribe(self, Needs(phases=ALL_PHASES))
        else:
            effect = "recording shapes may make torch.compile compile for each size"
            self._context.note(names.unsupported("autograd._enable_record_function", effect))

    def entered(self, phase: int, subject: object) -> None:
        if shield := self._shield:
            shield.update()  # not every way of compiling announces its end

    def window_closing(self) -> None:
        shield, self._shield = self._shield, None
        if shield:
            shield.remove()
            self._context.subscribe(self, Collector.needs)
