"""Regions, and the device's clock and memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.timing.regions import Regions
from envprof.capture.profilers import user

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def observers(recording: Recording) -> list[Observer]:
    options = recording.options
    found: list[Observer] = [Regions(recording)]
    if recording.recorder:
        found += recording.recorder.observers
    if user.is_named(options.profiler):
        found.append(user.UserProfiler(recording))
    if options.device != "cpu":
        from envprof.capture.observers.timing.device_clock import DeviceClock
        from envprof.capture.observers.timing.device_memory import AllocatorWatch

        found.append(AllocatorWatch(recording))
        if options.device in ("cuda", "xpu") and options.sync_enable:
            found.append(DeviceClock(recording))
    return found
