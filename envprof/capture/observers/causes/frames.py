"""The user's own frames."""

from __future__ import annotations

from types import FrameType

from envprof.capture import user_code
from envprof.capture.compat import interpreter
from envprof.store import samples

MOST_DEPTH = 16


def is_users(filename: str) -> bool:
    return not user_code.is_library(filename) and not samples.is_generated(filename)


def chain(innermost: FrameType) -> tuple[samples.Frame, ...]:
    """Outermost first."""
    found = [
        samples.Frame(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        for frame in interpreter.outwards(innermost)
        if is_users(frame.f_code.co_filename)
    ]
    return tuple(reversed(found[:MOST_DEPTH]))
