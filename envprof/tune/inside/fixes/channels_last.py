"""`channels-last`: stores the weights of 2D convolutions with their channels last."""

from __future__ import annotations

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    weights = [module.weight for module in job.modules() if isinstance(module, torch.nn.Conv2d)]
    if all(weight.is_contiguous(memory_format=torch.channels_last) for weight in weights):
        return None
    change = "model.to(memory_format=torch.channels_last)"
    return job.propose("channels-last", change, job.model_line, promising=job.is_model_bound)


def apply(setting: int | None) -> None:
    patching.at_first_call.append(lambda model: model.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
