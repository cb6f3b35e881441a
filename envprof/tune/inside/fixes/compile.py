"""`compile`: compiles the model with `torch.compile`."""

from __future__ import annotations

import importlib
import os
import shutil
import sys

import torch

from envprof.tune.inside import patching
from envprof.tune.inside.job import Job
from envprof.tune.protocol import Proposal


def propose(job: Job) -> Proposal | None:
    if not job.seen.models or _has_compiled():
        return None
    change = job.worded("model.compile()", transformers="TrainingArguments(torch_compile=True)")
    proposal = job.propose("compile", change, job.model_line, promising=job.is_model_bound, compiles=True)
    proposal.promising &= job.device != "cpu" or bool(shutil.which(os.environ.get("CXX", "g++")))
    return proposal


def apply(setting: int | None) -> None:
    patching.at_first_call.append(_compile)


def _compile(model: torch.nn.Module) -> None:
    # Inductor's own random numbers would give dropout other masks, and so other losses.
    importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]
    model.compile()


def _has_compiled() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))
