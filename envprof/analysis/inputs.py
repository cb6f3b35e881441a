"""What one process left on disk, read once for every part of the analysis."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from envprof.analysis import damage
from envprof.analysis.steps import StepTable, without_idle
from envprof.analysis.trace.numbers import TraceNumbers
from envprof.messages import Message
from envprof.store import activity
from envprof.store.folder import Log, ProcessFolder
from envprof.store.samples import SNAPSHOT, Samples
from envprof.store.snapshots import MACHINE, Machine
from envprof.store.steps import ROW, Rows

_T = TypeVar("_T")


@dataclass(frozen=True)
class ProcessFiles:
    folder: ProcessFolder
    log: Log
    steps: StepTable
    numbers: TraceNumbers | None  # of the windows that are in the tables
    notes: list[Message] = field(default_factory=list)

    def snapshot(self, name: str, kind: type[_T]) -> _T | None:
        """None if the file is absent, or is damaged and now has a note."""
        return damage.read_snapshot(self.folder, name, kind, self.notes)

    @functools.cached_property
    def samples(self) -> Samples | None:
        return self.snapshot(SNAPSHOT, Samples)

    @functools.cached_property
    def machine(self) -> Machine | None:
        return self.snapshot(MACHINE, Machine)

    @functools.cached_property
    def outside_steps(self) -> activity.OutsideSteps | None:
        return self.snapshot(activity.OUTSIDE_STEPS, activity.OutsideSteps)

    @functools.cached_property
    def unfinished_step(self) -> Rows:
        """What followed the last step, as one row or none."""
        columns = self.outside_steps.unfinished_step if self.outside_steps else None
        rows = np.zeros(int(bool(columns)), ROW)
        for name in ROW.names or ():
            rows[name] = min(max((columns or {}).get(name, 0), 0), 2**60)
        return without_idle(rows)

    @functools.cached_property
    def serving(self) -> activity.Serving | None:
        found = self.snapshot(activity.SERVING, activity.Serving)
        return found if (self.steps.rows["call_ns"] > 0).any() else None

    @functools.cached_property
    def batches(self) -> activity.Batches:
        return self.snapshot(activity.BATCHES, activity.Batches) or activity.Batches(batches=[])

    @functools.cached_property
    def segments(self) -> list[activity.Segment]:
        return self.snapshot(activity.SEGMENTS, list[activity.Segment]) or []
