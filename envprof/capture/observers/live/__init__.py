"""Windows on demand, hangs, and the wait for other ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.live.backward import BackwardClock
from envprof.capture.observers.live.hangs import HangWatch
from envprof.capture.observers.live.requests import Requests

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def observers(recording: Recording) -> list[Observer]:
    found = [Requests(recording), HangWatch(recording.ledger), BackwardClock(recording)]
    if (factor := recording.options.capture_slow) and recording.windows:
        from envprof.capture.observers.live.slow import SlowCapture

        found.append(SlowCapture(recording, factor))
    return found
