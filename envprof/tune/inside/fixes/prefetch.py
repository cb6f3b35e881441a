"""`prefetch`: lets each worker load further ahead, which evens out slow batches."""

from __future__ import annotations

from torch.utils.data import DataLoader

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal

_FACTOR = 8
_WORTH_SHARE = 0.15


def propose(job: Job) -> Proposal | None:
    loader, steps = job.loader, job.process.steps
    if loader is None or not loader.num_workers or (loader.prefetch_factor or 0) >= _FACTOR:
        return None
    change = job.worded(
        f"DataLoader(..., prefetch_factor={_FACTOR})",
        transformers=f"TrainingArguments(dataloader_prefetch_factor={_FACTOR})",
    )
    is_uneven = (steps.p95_us or 0) > 2 * (steps.median_us or 0) and not job.finding("persistent-workers")
    promising = is_uneven and job.share("data") >= _WORTH_SHARE
    return job.propose("prefetch", change, job.line_of(loader), promising=promising)


def apply(setting: int | None) -> None:
    def load_ahead(arguments: patching.Arguments) -> None:
        if arguments["num_workers"]:
            arguments["prefetch_factor"] = max(arguments["prefetch_factor"] or 0, _FACTOR)

    patching.change_arguments(DataLoader, load_ahead)
