"""Sizes up a list that a probed line adds to, without running any of the job's code."""

from __future__ import annotations

import collections
import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from envprof.capture.compat import objects

_ADDING = ("append", "extend")
_MAX_DEPTH = 3
_MAX_PARTS = 8


class Size(NamedTuple):
    host_bytes: float = 0
    device_bytes: float = 0
    graphs: float = 0  # tensors that hold an autograd graph


def list_added_to(function: Any) -> list[Any] | collections.deque[Any] | None:
    """`function` is written in C. A deque with a limit cannot leak."""
    owner = getattr(function, "__self__", None)
    unbounded = type(owner) is list or (type(owner) is collections.deque and owner.maxlen is None)
    return owner if unbounded and function.__name__ in _ADDING else None


def size(value: Any, depth: int = 0) -> Size:
    """A large container is judged by its first few parts, and an object of an unknown class counts as 0."""
    kind = type(value)
    if kind is torch.Tensor:
        size_bytes, on_host, has_graph = objects.tensor_facts(value)
        return Size(size_bytes, 0, has_graph) if on_host else Size(0, size_bytes, has_graph)
    if kind is np.ndarray:
        return Size(value.nbytes)
    if kind in (str, bytes, float):
        return Size(sys.getsizeof(value))
    if kind not in (list, tuple, dict) or not value or depth >= _MAX_DEPTH:
        return Size()
    parts = (list(value.values()) if kind is dict else value)[:_MAX_PARTS]
    sizes = [size(part, depth + 1) for part in parts]
    return Size(*(sum(column) * len(value) / len(parts) for column in zip(*sizes, strict=True)))
