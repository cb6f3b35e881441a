"""Looks at the job's tensors and modules without running any of its code."""

from __future__ import annotations

import collections
import contextlib
import gc
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.parameter import UninitializedParameter

_MAX_DEPTH, _MAX_ITEMS = 4, 16


def tensor_facts(tensor: torch.Tensor) -> tuple[int, bool, bool]:
    """The bytes that it keeps alive, whether on the host, and whether it holds a graph. No mode sees this."""
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):  # a sparse one has no storage
        return tensor.untyped_storage().nbytes(), tensor.is_cpu, tensor.grad_fn is not None
    return 0, True, False


def children(module: object) -> dict[str, Any]:
    found = getattr(module, "__dict__", {}).get("_modules")
    return dict(found.items()) if found is not None else {}


def compiled_class(module: object) -> type | None:
    """The class that was compiled, if calling `module` runs compiled code."""
    if vars(module).get("_compiled_call_impl") is not None:
        return type(module)
    original = children(module).get("_orig_mod")
    return None if original is None else type(original)


def walk(root: object, root_path: str = "") -> Iterator[tuple[str, Any]]:
    """As `named_modules`, which a subclass may have replaced with code of its own."""
    seen: set[int] = set()
    waiting = [(root_path, root)]
    while waiting:
        path, module = waiting.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            yield path, module
            below = reversed(children(module).items())
            waiting += [(f"{path}.{name}" if path else name, child) for name, child in below]


def class_name(module: object) -> str:
    return (compiled_class(module) or type(module)).__name__.replace(".", "_")


def parameters(model: object) -> list[torch.Tensor]:
    own = (vars(module).get("_parameters", {}) for _, module in walk(model) if hasattr(module, "__dict__"))
    return list({id(found): found for each in own for found in each.values() if found is not None}.values())


def held_parameters(optimizer: object) -> list[torch.Tensor]:
    return [parameter for group in vars(optimizer).get("param_groups", ()) for parameter in group["params"]]


def optimizer_states(optimizer: object) -> list[object]:
    return list(vars(optimizer).get("state", {}).values())


def trainable_elements(model: object) -> int:
    with torch._C.DisableTorchFunction():
        found = [each for each in parameters(model) if not isinstance(each, UninitializedParameter)]
        return sum(each.numel() for each in found if each.requires_grad)


def tensors_in(value: object, depth: int = 0) -> Iterator[torch.Tensor]:
    """The first tensors in nested tuples, lists and dictionaries."""
    if issubclass(type(value), torch.Tensor):
        yield value  # type: ignore[misc]
        return
    if issubclass(type(value), collections.UserDict):  # as a tokenizer's result
        value = vars(value).get("data")
    kind = next((kind for kind in (dict, list, tuple) if issubclass(type(value), kind)), None)
    if kind and depth < _MAX_DEPTH:
        items: Any = dict.values(value) if kind is dict else kind.__iter__(value)  # type: ignore[arg-type]
        for item in list(itertools.islice(items, _MAX_ITEMS)):
            yield from tensors_in(item, depth + 1)


def first_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[int], bool]:
    """The shape of a call's first tensor that has one, and whether it holds integers."""
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in((kwargs.get("input_ids"), args, kwargs)):
            if not tensor.is_nested and tensor.dim() and all(type(size) is int for size in tensor.shape):
                return list(tensor.shape), tensor.dtype in (torch.int64, torch.int32)
    return [], False


def instances(kinds: Sequence[type]) -> list[Any]:
    """Those of exactly these classes. `gc.get_objects()` would break a thread that is building a tuple."""
    return [found for found in gc.get_referrers(*kinds) if type(found) in kinds] if kinds else []


def live_tensors() -> list[torch.Tensor]:
    return instances((torch.Tensor, torch.nn.Parameter))


def storage(tensor: torch.Tensor) -> tuple[tuple[str, int], int] | None:
    """The type of device and the address, and the size in bytes. None for a sparse or a fake tensor."""
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError):
        tensor = getattr(tensor, "_local_tensor", tensor) if type(tensor).__name__ == "DTensor" else tensor
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
            held = tensor.untyped_storage()
            return (tensor.device.type, held._cdata), held.nbytes()
    return None


def storage_bytes(tensors: Iterable[torch.Tensor]) -> tuple[int, int]:
    """On the host and on devices. Views of one storage count once."""
    sizes = dict(filter(None, map(storage, tensors)))
    on_host = sum(size for (device, _), size in sizes.items() if device == "cpu")
    return on_host, sum(sizes.values()) - on_host


def subclasses(kind: Any) -> list[Any]:
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]
