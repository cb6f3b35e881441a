"""Keeps envprof's code out of torch.compile's sight."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from envprof.capture.compat import names

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

_eval_frame = names.find("_C._dynamo.eval_frame") if names.has("dynamo") else None
set_eval_frame: Callable[[object], object] = _eval_frame.set_eval_frame if _eval_frame else lambda _: None
# COMPAT: in torch 2.6, compiled code that stores a new weak reference fails. 2.11 is known to work.
REPLAYS_WEAK_REFERENCES = bool(torch.__version__ >= "2.11")


def skipped(function: _F) -> _F:
    """Dynamo never compiles `function` as a frame of its own. What it calls is compiled as before."""
    if _eval_frame is None:
        return function
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        strategy = _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    else:  # COMPAT: torch 2.6
        _eval_frame.skip_code(function.__code__)
    return function


def unseen(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Dynamo sees neither `function` nor anything that it calls."""

    @functools.wraps(function)
    @skipped
    def call_unseen(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        compiler = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(compiler)

    return call_unseen


def modules_that_remember(module_call: object) -> list[object]:
    """Dynamo's modules that were imported before envprof's patch, and hold the stock `Module.__call__`."""
    loaded = (sys.modules.get(f"torch._dynamo.{name}") for name in ("utils", "variables.nn_module"))
    return [module for module in loaded if getattr(module, "unpatched_nn_module_call", None) is module_call]
