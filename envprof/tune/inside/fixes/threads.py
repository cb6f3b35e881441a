"""`threads`: gives torch as many threads as the rank has cores, or half as many if it has that already."""

from __future__ import annotations

import math
import sys

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    threads, fitting = torch.get_num_threads(), max(math.floor(job.cores), 1)
    wanted = fitting if threads != fitting else threads // 2
    if not wanted:
        return None
    line = job.seen.threads_set_at
    change = f"torch.set_num_threads({wanted})" if line else f"OMP_NUM_THREADS={wanted}"
    computes = job.device == "cpu" and (wanted < threads or job.is_model_bound)
    promising = computes or (wanted < threads and job.finding("cpu-contention") is not None)
    return job.propose("threads", change, line, promising=promising, setting=wanted)


def apply(setting: int | None) -> None:
    def set_threads(call: patching.Function, count: int) -> None:
        """A DataLoader's worker sets 1 for itself, and keeps it."""
        is_worker = sys._getframe(2).f_code.co_name == "_worker_loop"
        call(count if is_worker else setting)

    patching.replace(torch, "set_num_threads", set_threads)
    torch.set_num_threads(setting or 1)
