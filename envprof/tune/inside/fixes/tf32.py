"""`tf32`: lets a device compute float32 products in TF32."""

from __future__ import annotations

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal

_FIRST_CAPABILITY = (8, 0)


def propose(job: Job) -> Proposal | None:
    if job.device != "cuda" or not job.computes_in_float32:
        return None
    if torch.cuda.get_device_capability() < _FIRST_CAPABILITY or _is_on():
        return None
    change = job.worded(
        'torch.set_float32_matmul_precision("high")', transformers="TrainingArguments(tf32=True)"
    )
    return job.propose("tf32", change, job.model_line, promising=job.is_model_bound, lowers_precision=True)


def apply(setting: int | None) -> None:
    patching.at_first_call.append(lambda model: torch.set_float32_matmul_precision("high"))


def _is_on() -> bool:
    try:
        return torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # the job has chosen a precision through torch's newer settings
        return True
