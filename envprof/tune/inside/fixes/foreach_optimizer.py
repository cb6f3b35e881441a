"""`foreach-optimizer`: `foreach=True` for those of torch's optimizers that cannot be fused."""

from __future__ import annotations

from envprof.tune.inside import patching
from envprof.tune.inside.job import WORTH_SHARE, Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    for optimizer in job.seen.optimizers.values():
        if isinstance(optimizer, _kinds()):
            chosen = optimizer.defaults.get("foreach")  # type: ignore[attr-defined]
            if chosen is False or (chosen is None and job.device == "cpu"):  # on a device it is the default
                change = f"{type(optimizer).__name__}(..., foreach=True)"
                promising = job.share("optimizer") >= WORTH_SHARE
                return job.propose("foreach-optimizer", change, job.line_of(optimizer), promising=promising)
    return None


def apply(setting: int | None) -> None:
    for kind in _kinds():
        patching.change_arguments(kind, lambda arguments: arguments.update(foreach=True))


def _kinds() -> tuple[type, ...]:
    fusable = patching.stock_optimizers("fused")
    return tuple(kind for kind in patching.stock_optimizers("foreach") if kind not in fusable)
