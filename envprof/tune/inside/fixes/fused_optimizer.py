"""`fused-optimizer`: builds torch's optimizers with `fused=True`."""

from __future__ import annotations

from envprof.tune.inside import patching
from envprof.tune.inside.job import WORTH_SHARE, Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    kinds = patching.stock_optimizers("fused")
    for optimizer in job.seen.optimizers.values():
        if isinstance(optimizer, kinds) and not optimizer.defaults.get("fused"):  # type: ignore[attr-defined]
            name = type(optimizer).__name__
            change = f"{name}(..., fused=True)"
            line = job.line_of(optimizer)
            if name == "AdamW" and (line is None or line == job.seen.called_at):  # the trainer built it
                change = job.worded(change, transformers='TrainingArguments(optim="adamw_torch_fused")')
            return job.propose(
                "fused-optimizer", change, line, promising=job.share("optimizer") >= WORTH_SHARE
            )
    return None


def apply(setting: int | None) -> None:
    for kind in patching.stock_optimizers("fused"):
        patching.change_arguments(kind, lambda arguments: arguments.update(fused=True, foreach=None))
