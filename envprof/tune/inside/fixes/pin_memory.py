"""`pin-memory`: has each DataLoader put its batches in pinned memory, for faster copies to a device."""

from __future__ import annotations

from torch.utils.data import DataLoader

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    loader = job.loader
    if job.device == "cpu" or loader is None or loader.pin_memory:
        return None
    change = job.worded(
        "DataLoader(..., pin_memory=True)", transformers="TrainingArguments(dataloader_pin_memory=True)"
    )
    return job.propose("pin-memory", change, job.line_of(loader), promising=loader.num_workers > 0)


def apply(setting: int | None) -> None:
    patching.change_arguments(DataLoader, lambda arguments: arguments.update(pin_memory=True))
