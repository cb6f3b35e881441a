"""A range for each module call in a window."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.detail.module_paths import ModulePaths, Place
from envprof.capture.observers.detail.own_ranges import OwnRanges
from envprof.capture.phases import FORWARD
from envprof.originals import threads
from envprof.store.records import WindowKind

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


class _Callers(threads._local):
    def __init__(self) -> None:
        self.places: list[Place] = []


class ModuleRanges(Observer):
    """Follows top-level calls all the time, so that it knows the models when a window opens."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._ranges = OwnRanges(recording.options)
        self._paths = ModulePaths()
        self._callers = _Callers()

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._recording.watch_modules = True
        self._ranges.window_opened()

    def window_closing(self) -> None:
        self._recording.watch_modules = False
        self._ranges.window_closing()

    def entered(self, phase: int, subject: object) -> None:
        if phase == FORWARD:
            self.module_entered(subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if phase == FORWARD:
            self.module_left(subject)

    def module_entered(self, module: object) -> None:
        callers = self._callers.places
        caller = callers[-1] if callers else None
        if caller and caller.compiled:  # only what a graph break leaves over is called: a misleading part
            callers.append(caller)
            self._ranges.push(None)
        else:
            callers.append(self._paths.find(module, caller.path if caller else None))
            self._ranges.push(callers[-1].range_name)

    def module_left(self, module: object) -> None:
        if self._callers.places:
            self._callers.places.pop()
            self._ranges.pop()
