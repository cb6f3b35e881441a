"""What one process left on disk, read once for every part of the analysis."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from envprof.analysis.steps import StepTable
from envprof.analysis.trace import TraceNumbers
from envprof.store.causes import MACHINE, Machine
from envprof.store.folder import Log, ProcessFolder
from envprof.store.samples import SNAPSHOT, Samples


@dataclass(frozen=True)
class Inputs:
    folder: ProcessFolder
    log: Log
    steps: StepTable
    numbers: TraceNumbers | None  # of the windows that are in the tables

    @functools.cached_property
    def samples(self) -> Samples | None:
        return self.folder.read_snapshot(SNAPSHOT, Samples)

    @functools.cached_property
    def machine(self) -> Machine | None:
        return self.folder.read_snapshot(MACHINE, Machine)
