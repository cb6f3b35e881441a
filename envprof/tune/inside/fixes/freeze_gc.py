"""`freeze-gc`: hides what the job has set up from the garbage collector."""

from __future__ import annotations

import gc

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    if not job.seen.models:
        return None
    promising = job.finding("gc-pauses") is not None
    return job.propose("freeze-gc", "gc.freeze() before this loop", job.seen.called_at, promising=promising)


def apply(setting: int | None) -> None:
    patching.at_first_call.append(lambda model: gc.freeze())
