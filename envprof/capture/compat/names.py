"""torch's private names: where each lives, and what is lost without it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from envprof.messages import Message
from envprof.originals import os

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_WINDOWS = "no operators are recorded"

# Feature -> the names that it needs, below `torch`, and the effect of its absence.
_FEATURES: dict[str, tuple[list[str], str]] = {
    "kineto": (
        [
            "_C._autograd._prepare_profiler",
            "_C._autograd._enable_profiler",
            "_C._autograd._disable_profiler",
            "autograd.profiler.profile.config",
        ],
        _WINDOWS,
    ),
    # Without any of these a window could crash the job.
    "safe-windows": (
        [
            "_C._current_graph_task_id",
            "_C._autograd._profiler_enabled",
            "_C._autograd._get_sequence_nr",
            "_C._autograd._record_function_with_args_enter",
            "_C._autograd._record_function_with_args_exit",
            "ops.profiler._record_function_exit._RecordFunction",
            "autograd.profiler._prepare_profiler",
            "autograd.profiler._run_on_profiler_start",
            "autograd.profiler._run_on_profiler_stop",
            "autograd.profiler._is_profiler_enabled",
            "_C._DisableTorchDispatch",
        ],
        _WINDOWS,
    ),
    "tracing": (
        [
            "_C._autograd._enable_record_function",
            "_C._AutoDispatchBelowAutograd",
            "_C._functorch.is_functorch_wrapped_tensor",
        ],
        "no step is traced for its lines",
    ),
    "fork-in-window": (
        ["_C._autograd._disable_profiler_legacy", "_C._autograd._ProfilerDisableOptions"],
        "a fork splits a device's window",
    ),
    "dynamo": (
        ["_C._dynamo.eval_frame.set_eval_frame"],
        "steps and operators are not recorded, because hooks could change compiled graphs",
    ),
    "optimizer": (["optim.Optimizer._patch_step_function"], "optimizer steps are not seen"),
    "backward": (["autograd._engine_run_backward"], "backward passes count as other time"),
    "loader": (
        ["utils.data.dataloader._BaseDataLoaderIter.__next__"],
        "waiting for data counts as other time",
    ),
}


def find(dotted: str) -> Any:
    """The object at `torch.<dotted>`, or None."""
    found: Any = torch
    try:
        for part in dotted.split("."):
            found = getattr(found, part)
    except (AttributeError, RuntimeError):
        return None
    return found


@functools.cache
def _absent(feature: str) -> list[str]:
    absent = [name for name in _FEATURES[feature][0] if find(name) is None]
    if feature == "dynamo" and not find("_C._dynamo.eval_frame.skip_code"):  # COMPAT: torch 2.6 has this one
        newer = ("set_code_exec_strategy", "_FrameExecStrategy", "_FrameAction")
        absent += [name for part in newer if find(name := f"_C._dynamo.eval_frame.{part}") is None]
    return absent


def has(*features: str) -> bool:
    return not any(map(_absent, features))


def missing() -> list[Message]:
    return [
        unsupported(absent[0], effect)
        for feature, (_, effect) in _FEATURES.items()
        if (absent := _absent(feature))
    ]


def unsupported(name: str, effect: str) -> Message:
    return Message(
        "torch-unsupported",
        f"torch {torch.__version__} has no torch.{name}, so {effect}. Try a newer envprof.",
    )
