"""Looks at the job's tensors and modules without running any of its code."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from envprof.capture.compat import names


def tensor_facts(tensor: torch.Tensor) -> tuple[int, bool, bool]:
    """The bytes that it keeps alive, whether on the host, and whether it holds a graph. No mode sees this."""
    if unseen_by_modes := names.find("_C.DisableTorchFunction"):
        with unseen_by_modes(), contextlib.suppress(RuntimeError):  # as for a sparse one, with no storage
            return tensor.untyped_storage().nbytes(), tensor.is_cpu, tensor.grad_fn is not None
    return 0, True, False


def children(module: object) -> dict[str, Any]:
    """Without running any of the job's code."""
    found = vars(module).get("_modules")
    return dict(found.items()) if found is not None else {}


def compiled_class(module: object) -> type | None:
    """The class that was compiled, if calling `module` runs compiled code."""
    if vars(module).get("_compiled_call_impl") is not None:
        return type(module)
    original = children(module).get("_orig_mod")
    return None if original is None else type(original)
