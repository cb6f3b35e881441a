"""Walks autograd's graph. It unpacks no saved tensor, which could run the job's hooks or recompute."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from envprof.capture.compat import names

MAX_NODES = 50_000

next_sequence: Callable[[], int] = names.find("_C._autograd._get_sequence_nr")
# COMPAT: older versions, such as 2.6, give a saved tensor only by unpacking it.
SHOWS_SAVED_TENSORS = names.find("_C._autograd.SavedTensor.data") is not None


def root(tensor: object) -> Any:
    """The node that made `tensor`, or None."""
    if isinstance(tensor, torch.Tensor):
        with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):  # as for a stale view
            return tensor.grad_fn
    return None


def nodes(tensors: Iterable[object]) -> list[Any]:
    """Up to `MAX_NODES` of those that the tensors depend on."""
    found: dict[Any, None] = {}
    waiting = list(filter(None, map(root, tensors)))
    while waiting and len(found) < MAX_NODES:
        if (node := waiting.pop()) not in found:
            found[node] = None
            waiting += [following for following, _ in node.next_functions if following is not None]
    return list(found)


def sequence(node: Any) -> int:
    """Nodes are numbered as they are made, and a trace has the same numbers."""
    return int(node._sequence_nr())


def parameter(node: Any) -> Any:
    """The tensor whose gradient this node stores, or None."""
    return node.variable if type(node).__name__ == "AccumulateGrad" else None


def saved_tensors(node: Any) -> Iterator[torch.Tensor]:
    for name in _saved_names(type(node)):
        with contextlib.suppress(RuntimeError):  # an earlier backward pass has freed them
            held = getattr(node, name)
            for saved in held if isinstance(held, tuple) else [held]:
                if isinstance(data := getattr(saved, "data", None), torch.Tensor):
                    yield data


@functools.lru_cache(512)
def _saved_names_of(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith("_raw_saved_")]


def _saved_names(kind: type) -> list[str]:
    """The cache is keyed by names, because a class of the job's must not be kept alive."""
    inherited = ["_raw_saved_tensors"] if hasattr(kind, "_raw_saved_tensors") else []
    return _saved_names_of(tuple(vars(kind))) or inherited
