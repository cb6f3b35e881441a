"""`cudnn-benchmark`: has cuDNN time its algorithms for each shape of convolution."""

from __future__ import annotations

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    convolves = any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in job.modules())
    if job.device != "cuda" or not convolves or torch.backends.cudnn.benchmark:
        return None
    change = job.worded("torch.backends.cudnn.benchmark = True", lightning="Trainer(benchmark=True)")
    return job.propose("cudnn-benchmark", change, job.model_line, promising=job.is_model_bound)


def apply(setting: int | None) -> None:
    """Only at the model's first call, because the job may switch it off as it sets up."""
    patching.at_first_call.append(lambda model: setattr(torch.backends.cudnn, "benchmark", True))
