"""One file for each id in `summary.trials.FIX_IDS`."""

from __future__ import annotations

import importlib
from typing import Protocol

from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


class Fix(Protocol):
    def propose(self, job: Job) -> Proposal | None:
        """Called at the end of the profiled run. None means that the job has nothing that it would change."""

    def apply(self, setting: int | None) -> None:
        """Called in a trial's processes right after `import torch`, with its proposal's setting."""


def load(fix: str) -> Fix:
    return importlib.import_module(f"{__name__}.{fix.replace('-', '_')}")
