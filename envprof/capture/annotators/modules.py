"""A range for each module call in a window."""

from __future__ import annotations

from envprof.capture.annotators.module_paths import ModulePaths, Place
from envprof.capture.annotators.own_ranges import OwnRanges
from envprof.capture.context import Collector, Needs
from envprof.capture.steps.phases import FORWARD
from envprof.options import Options
from envprof.originals import threads
from envprof.store.records import WindowKind


class _Callers(threads._local):
    def __init__(self) -> None:
        self.places: list[Place] = []


class ModuleRanges(Collector):
    """It follows the early steps' top-level calls too, so that it knows the models when a window opens."""

    needs = Needs("slow_path", [FORWARD], modules=True)

    def __init__(self, options: Options) -> None:
        self._ranges = OwnRanges(options)
        self._paths = ModulePaths()
        self._callers = _Callers()

    def window_opened(self, name: str, kind: WindowKind) -> None:
        if kind != "traced":  # that has ranges of its own
            self._ranges.window_opened()

    def window_closing(self) -> None:
        self._ranges.window_closing()

    def entered(self, phase: int, subject: object) -> None:
        self.module_entered(subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self.module_left(subject)

    def module_entered(self, module: object) -> None:
        callers = self._callers.places
        caller = callers[-1] if callers else None
        if caller and caller.compiled:  # calls are seen only at graph breaks, so their ranges would mislead
            callers.append(caller)
            self._ranges.push(None)
        else:
            callers.append(self._paths.find(module, caller.path if caller else None))
            self._ranges.push(callers[-1].range_name)

    def module_left(self, module: object) -> None:
        if self._callers.places:
            self._callers.places.pop()
            self._ranges.pop()
