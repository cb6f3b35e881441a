"""What one process left on disk, read once for every part of the analysis."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TypeVar

from envprof.analysis import damage
from envprof.analysis.steps import StepTable
from envprof.analysis.trace.numbers import TraceNumbers
from envprof.messages import Message
from envprof.store.folder import Log, ProcessFolder
from envprof.store.samples import SNAPSHOT, Samples
from envprof.store.snapshots import MACHINE, Machine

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
