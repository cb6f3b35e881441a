"""Sets and removes the trace function with which envprof follows the user's lines on one thread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from envprof.capture.runtime.interpreter import outwards

Hook = Callable[[FrameType, str, Any], Any]


class LineTracer:
    """The base of whatever traces lines. A subclass sets `hook` to one of its methods."""

    hook: Hook

    def attach(self, running: Iterable[FrameType]) -> None:
        """The trace function covers new frames by itself, but not those that are `running` already."""
        for frame in running:
            frame.f_trace = self.hook
        sys.settrace(self.hook)

    def detach(self) -> None:
        if sys.gettrace() is self.hook:
            sys.settrace(None)
        for frame in outwards(sys._getframe()):
            if frame.f_trace is self.hook:
                frame.f_trace = None


def is_ours(trace_function: object) -> bool:
    return isinstance(getattr(trace_function, "__self__", None), LineTracer)
