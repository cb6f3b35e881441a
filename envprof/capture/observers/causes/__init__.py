"""The evidence that findings rest on."""

from __future__ import annotations

from typing import TYPE_CHECKING

from envprof.capture.observer import Observer
from envprof.capture.observers.causes.collector import CollectorClock
from envprof.capture.observers.causes.compiler import CompilerClock
from envprof.capture.observers.causes.loaders import LoaderUse
from envprof.capture.observers.causes.machine import MachineLoad
from envprof.capture.observers.causes.prober import Prober

if TYPE_CHECKING:
    from envprof.capture.recording import Recording


def observers(recording: Recording) -> list[Observer]:
    loaders = LoaderUse(recording.ledger)
    return [
        CollectorClock(recording.ledger.counters),
        CompilerClock(recording),
        MachineLoad(recording.pace, recording.rule.stepping),
        loaders,
        Prober(recording, loaders),
    ]
