"""`autocast`: runs the model under bfloat16 autocast, and gives the job its outputs in float32."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from envprof.capture.compat import names
from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    if not job.computes_in_float32:
        return None
    change = job.worded(
        f'with torch.autocast("{job.device}", torch.bfloat16):',
        lightning='Trainer(precision="bf16-mixed")',
        transformers="TrainingArguments(bf16=True)",
    )
    proposal = job.propose("autocast", change, job.seen.called_at, lowers_precision=True)
    proposal.promising = _has_bfloat16(job.device) and (proposal.promising or job.is_model_bound)
    return proposal


def apply(setting: int | None) -> None:
    patching.at_first_call.append(lambda model: model.register_forward_hook(_to_float32))
    patching.around_each_call.append(_autocast)


def _autocast(model: torch.nn.Module) -> AbstractContextManager[object]:
    return torch.autocast(next(model.parameters()).device.type, torch.bfloat16)


def _to_float32(model: object, inputs: object, output: Any) -> Any:
    return tree_map_only(
        torch.Tensor, lambda each: each.float() if each.dtype == torch.bfloat16 else each, output
    )


def _has_bfloat16(device: str) -> bool:
    """In hardware. Where it is emulated, it is many times slower."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    tests = (names.find(f"cpu._is_{unit}_supported") for unit in ("avx512_bf16", "amx_tile"))
    return device != "cpu" or any(test and test() for test in tests)
