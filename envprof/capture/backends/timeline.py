"""Regions and marks as ranges in a window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from envprof.capture.compat import ranges
from envprof.capture.context import Collector
from envprof.messages import storable
from envprof.originals import threads
from envprof.store.records import WindowKind

MAX_DEPTH = 64
_MAX_NAME_CHARS = 200


class OpenNames(threads._local):
    """The regions that this thread is in, outermost first."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def push(self, name: str) -> bool:
        """False beyond the depth that is followed."""
        if fits := len(self.names) < MAX_DEPTH:
            self.names.append(name)
        return fits

    def position(self, name: str) -> int | None:
        """Of the innermost with this name. Tasks and generators leave regions out of order."""
        names = self.names
        return next((at for at in range(len(names) - 1, -1, -1) if names[at] == name), None)


class Timeline(Collector):
    """Keeps the ranges nested, and inside the window, by splitting a region wherever it would not be."""

    def __init__(
        self,
        open_range: Callable[[str], Any] = ranges.open_range,
        close_range: Callable[[Any], object] = ranges.close_range,
    ) -> None:
        self._open_range = open_range
        self._close_range = close_range
        self._open = OpenNames()
        self._owner: int | None = None  # the thread of the open window
        self._handles: list[object] = []
        self._step_range: object = None

    def window_opened(self, name: str, kind: WindowKind) -> None:
        self._owner = threads.get_ident()
        self._open_missing()

    def window_closing(self) -> None:
        self._owner = None
        self._close_from(0)

    def begin_step(self, index: int | None) -> None:
        """A region around `optimizer.step()` begins in one step's range and ends in the next one's."""
        self._close_from(0)
        if self._step_range is not None:
            self._close_range(self._step_range)
            self._step_range = None
        if index is not None:
            self._step_range = self._open_range(f"ProfilerStep#{index}")
            if self._owner is not None:
                self._open_missing()

    def region_entered(self, name: str) -> None:
        if self._open.push(name) and self._owner == threads.get_ident():
            self._open_missing()

    def region_left(self, name: str) -> None:
        if (position := self._open.position(name)) is None:
            return
        del self._open.names[position]
        if self._owner == threads.get_ident():
            self._close_from(position)
            self._open_missing()

    def marked(self, name: str) -> None:
        if self._owner == threads.get_ident():
            self._close_range(self._open_range(_range_name(name)))

    def _open_missing(self) -> None:
        for name in self._open.names[len(self._handles) :]:
            self._handles.append(self._open_range(_range_name(name)))

    def _close_from(self, position: int) -> None:
        while len(self._handles) > position:
            self._close_range(self._handles.pop())


def _range_name(name: str) -> str:
    """Makes the name fit for a C string, and distinct from the name of a step's range."""
    text = storable(name[:_MAX_NAME_CHARS]).replace("\0", "\\0")
    return f"region {text}" if text.startswith("ProfilerStep#") else text
