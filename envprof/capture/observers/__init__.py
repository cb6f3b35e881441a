"""What records beside the steps and windows: one file per observer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers import causes, detail, live, timing
from envprof.capture.observers.children import ChildrenCost
from envprof.capture.observers.heap import HeapTrimmer
from envprof.capture.observers.host_memory import HostMemory
from envprof.capture.observers.noise import MachineNoise
from envprof.capture.observers.sampler import Sampler

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def make_observers(recording: Recording) -> list[Observer]:
    always = [
        HostMemory(recording.ledger.counters),
        Sampler(recording.ledger),
        MachineNoise(),
        HeapTrimmer(),
        ChildrenCost(recording),
    ]
    groups = (timing, detail, causes, live)  # `live` last: it must know whether the step is probed
    return [*always, *(found for group in groups for found in group.observers(recording))]
