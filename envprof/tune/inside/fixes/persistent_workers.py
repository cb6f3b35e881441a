"""`persistent-workers`: keeps a DataLoader's workers from one epoch to the next."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils.data import DataLoader, dataloader

from envprof.tune.inside import patching
from envprof.tune.inside.job import WORTH_SHARE, Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    loader = job.loader
    if loader is None or not loader.num_workers or loader.persistent_workers:
        return None
    change = job.worded(
        "DataLoader(..., persistent_workers=True)",
        transformers="TrainingArguments(dataloader_persistent_workers=True)",
    )
    promising = job.seen.passes[id(loader)] > 1 and job.share("data") >= WORTH_SHARE
    return job.propose("persistent-workers", change, job.line_of(loader), promising=promising)


def apply(setting: int | None) -> None:
    keep_workers()


@functools.cache  # `loader-workers` calls it too
def keep_workers() -> None:
    patching.change_arguments(DataLoader, _persist)
    patching.replace(dataloader._MultiProcessingDataLoaderIter, "_reset", _reset)


def _persist(arguments: patching.Arguments) -> None:
    if arguments["num_workers"] and not arguments["persistent_workers"]:
        arguments["persistent_workers"] = arguments["self"].persists_by_fix = True


def _reset(call: patching.Function, iterator: Any, loader: DataLoader[Any], first_iter: bool = False) -> None:
    """A new iterator draws a seed and a kept one does not, so the batches compared would be other ones."""
    if not first_iter and getattr(loader, "persists_by_fix", False):
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
    call(iterator, loader, first_iter)
