"""What the evidence for findings needs of torch's private names, and of the interpreter."""

from __future__ import annotations

import contextlib
import sys
from types import CodeType
from typing import Any

import torch

from envprof.capture.compat import names
from envprof.messages import Message
from envprof.originals import os

# A frame of this file on the stack means that compiled code may be running.
COMPILED_CALL_FILE = os.path.join(os.path.dirname(torch.__file__), "_dynamo", "eval_frame.py")


def unsupported(name: str, effect: str) -> Message:
    return Message(
        "torch-unsupported",
        f"torch {torch.__version__} has no torch.{name}, so {effect}. Try a newer envprof.",
    )


def dynamo_callbacks() -> object | None:
    """The module with dynamo's callbacks, once the job has imported it. The import takes over a second."""
    module = sys.modules.get("torch._dynamo.callback")
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def callback_lists(module: object) -> tuple[list[Any], list[Any]] | None:
    """What dynamo calls before and after it compiles."""
    handler = getattr(module, "callback_handler", None)
    starts, ends = getattr(handler, "start_callbacks", None), getattr(handler, "end_callbacks", None)
    return (starts, ends) if isinstance(starts, list) and isinstance(ends, list) else None


def recompiled_frame() -> int | None:
    """Inside a callback: dynamo's number for the function, if it has compiled that one before."""
    current = names.find("_guards.CompileContext.current_compile_id")
    compile_id = current() if current else None
    return getattr(compile_id, "frame_id", None) if getattr(compile_id, "frame_compile_id", 0) else None


def failed_guards() -> dict[CodeType, list[Any]]:
    """For each function, the reasons why its compiled versions did not fit, newest last."""
    return dict(getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {}))


def tensor_facts(tensor: torch.Tensor) -> tuple[int, bool, bool]:
    """The bytes that it keeps alive, whether on the host, and whether it holds a graph. No mode sees this."""
    if unseen_by_modes := names.find("_C.DisableTorchFunction"):
        with unseen_by_modes(), contextlib.suppress(RuntimeError):  # as for a sparse one, with no storage
            return tensor.untyped_storage().nbytes(), tensor.is_cpu, tensor.grad_fn is not None
    return 0, True, False


def dataset_of(loader_iterator: object) -> object | None:
    return getattr(loader_iterator, "_dataset", None)


def dataset_kinds() -> Any:
    """The class whose `create_fetcher` a DataLoader worker calls as it starts."""
    return (
        names.find("utils.data._DatasetKind")
        if names.find("utils.data._DatasetKind.create_fetcher")
        else None
    )


def fetchers() -> list[Any]:
    """The classes whose `fetch` makes one batch in a DataLoader worker. Empty if torch has moved them."""
    kinds = ("_MapDatasetFetcher", "_IterableDatasetFetcher")
    found = [names.find(f"utils.data._utils.fetch.{kind}") for kind in kinds]
    return found if all(hasattr(kind, "fetch") for kind in found) else []
