"""`loader-workers`: gives each DataLoader more workers, and keeps them between epochs."""

from __future__ import annotations

import math

from torch.utils.data import DataLoader, IterableDataset

from envprof.tune.inside import patching
from envprof.tune.inside.fixes import persistent_workers
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal

_WORTH_SHARE = 0.15
_MOST_WORKERS = 16


def propose(job: Job) -> Proposal | None:
    """Each worker would repeat an iterable dataset that does not divide itself, so those are left alone."""
    loader = job.loader
    if loader is None or isinstance(loader.dataset, IterableDataset):
        return None
    waiting = min(job.share("data"), 0.95)
    needed = math.ceil(max(loader.num_workers, 1) / (1 - waiting))
    # Workers that wait for a disk or a network need no core of their own.
    workers = min(max(needed, loader.num_workers + 1), max(math.floor(2 * job.cores), 2), _MOST_WORKERS)
    if workers <= loader.num_workers:
        return None
    change = job.worded(
        f"DataLoader(..., num_workers={workers}, persistent_workers=True)",
        transformers=f"TrainingArguments(dataloader_num_workers={workers}, "
        "dataloader_persistent_workers=True)",
    )
    promising = waiting >= _WORTH_SHARE and not job.finding("persistent-workers")
    return job.propose("loader-workers", change, job.line_of(loader), promising=promising, setting=workers)


def apply(setting: int | None) -> None:
    def add_workers(arguments: patching.Arguments) -> None:
        if not isinstance(arguments["dataset"], IterableDataset):
            arguments["num_workers"] = max(arguments["num_workers"], setting or 0)

    persistent_workers.keep_workers()
    patching.change_arguments(DataLoader, add_workers)
