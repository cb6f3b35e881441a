"""`flush-denormals`: has the CPU treat denormal numbers as zero."""

from __future__ import annotations

import torch

from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    if job.device != "cpu":
        return None
    return job.propose("flush-denormals", "torch.set_flush_denormal(True) after import torch", None)


def apply(setting: int | None) -> None:
    torch.set_flush_denormal(True)
