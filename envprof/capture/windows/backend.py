"""The interface between the window state machine and whatever records inside a window."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from envprof.messages import Message


@dataclass
class Capture:
    """What one window recorded."""

    trace: bytes | None = None  # gzipped
    files: dict[str, bytes] = field(default_factory=dict)  # by name, for the process's folder
    size_bytes: int = 0  # uncompressed: what counts against `timeline_limit`
    events: int = 0  # the job's, not envprof's own ranges
    truncated: bool = False
    range_left_open: bool = False  # no profiler may start on this thread until that range has ended
    messages: list[Message] = field(default_factory=list)


class Backend:
    """Records one window at a time. Only `events` and `has_events` are called from other threads.

    This base class records nothing, so its windows are empty.
    """

    capacity_events = 1  # how many a window may hold before it is cut
    bytes_per_event = 1  # about how much room one event takes in the trace
    can_trace = False  # it can record shapes in one window, and carry the ranges of lines and modules
    with_shapes = False  # for the next window, whatever the options say
    survives_fork = False  # the open window can stay open while its thread forks

    def start(self) -> None:
        pass

    def begin_step(self, index: int | None) -> None:
        """Ends the range of the step before, and begins one for step `index` unless that is None."""

    def events(self) -> int:
        """About how many events the open window holds."""
        return 0

    def has_events(self) -> bool:
        """Whether the job is known to have run something in the open window."""
        return False

    def abandon(self) -> None:
        """Makes way for the job's profiler on this thread, since the window's own thread does not answer."""

    def events_in_backward(self) -> int:
        """About how many events the backward pass that is starting will add."""
        return 0

    def stop(self) -> None:
        pass

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        """The result of the window that was stopped last."""
        return Capture()

    def discard(self, *, orphaned: bool) -> None:
        """Stops and keeps nothing. `orphaned` means that another profiler started during this window."""
        self.stop()
