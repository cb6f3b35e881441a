"""Looks at a traced step's models, autograd graph and optimizers."""

from __future__ import annotations

import collections
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import torch

from envprof.capture.compat import autograd_graph, names, objects
from envprof.capture.runtime import interpreter
from envprof.originals import perf_counter_ns, threads
from envprof.store import traced
from envprof.store.samples import Frame

_MAX_LINES = 20
_MAX_OWNERS = 4
_FRAMES_IN_MODEL = 4
_MAX_LISTED_NODES = 20_000
_FUSED = ("Adam", "AdamW", "SGD", "Adagrad")
_TRAINERS: dict[str, Any] = {
    "transformers/trainer.py": "transformers",
    "lightning/pytorch/trainer/trainer.py": "lightning",
    "pytorch_lightning/trainer/trainer.py": "lightning",
}
_HALF_SUPPORT = {"float16": "_is_mkldnn_fp16_supported", "bfloat16": "_is_mkldnn_bf16_supported"}


def autocasts(device: str) -> bool:
    return device in ("cpu", "cuda", "xpu") and torch.is_autocast_enabled(device)


def settings(model: object) -> traced.Settings:
    found = traced.Settings(anomaly_detection=torch.is_anomaly_enabled())
    weights: collections.Counter[Any] = collections.Counter()
    device = "cpu"
    for parameter in objects.parameters(model):
        if not isinstance(parameter, torch.nn.parameter.UninitializedParameter):
            weights[parameter.dtype] += parameter.numel()
            device = parameter.device.type
    found.autocast = autocasts(device)
    commonest = max(weights, key=weights.__getitem__, default=None)
    dtype = torch.get_autocast_dtype(device) if found.autocast else commonest
    found.dtype = str(dtype).removeprefix("torch.") if dtype else None
    if device == "cpu" and found.dtype in _HALF_SUPPORT:
        is_supported = names.find(f"ops.mkldnn.{_HALF_SUPPORT[found.dtype]}")
        found.slow_dtypes = [] if is_supported and is_supported() else [found.dtype]
    files = [file.replace("\\", "/") for file, _, _ in interpreter.stack_of(threads.get_ident())]
    found.trainer = next(
        (name for ending, name in _TRAINERS.items() for file in files if file.endswith(ending)), None
    )
    if found.anomaly_detection:
        found.stack_ns = min(_stack_ns() for _ in range(3))
    return found


def _stack_ns() -> int:
    """What anomaly detection pays to record a node's stack, a few frames below the model's call."""
    began_ns = perf_counter_ns()
    frames = traceback.format_stack()
    frame_ns = (perf_counter_ns() - began_ns) // len(frames)
    return frame_ns * (sum(interpreter.OWN_FOLDER not in frame for frame in frames) + _FRAMES_IN_MODEL)


def optimizer_use(optimizer: object, chain: tuple[Frame, ...]) -> traced.OptimizerUse:
    kind, groups = type(optimizer), vars(optimizer).get("param_groups") or [{}]
    held = objects.held_parameters(optimizer)
    updated = [p for p in held if p.grad is not None] or [p for p in held if p.requires_grad]
    is_stock = kind.__module__.startswith("torch.optim.")
    is_dense = all(p.is_floating_point() and not (p.grad is not None and p.grad.is_sparse) for p in updated)
    return traced.OptimizerUse(
        kind=kind.__name__,
        chain=chain,
        tensors=len(updated),
        elements=sum(parameter.numel() for parameter in updated),
        is_stock=is_stock,
        fused=bool(groups[0]["fused"]) if "fused" in groups[0] else None,
        foreach=bool(groups[0]["foreach"]) if "foreach" in groups[0] else None,
        can_fuse=is_stock and kind.__name__ in _FUSED and is_dense and not groups[0].get("differentiable"),
        takes_sparse=kind.__name__ in ("SGD", "Adagrad")
        and not any(group.get("weight_decay") for group in groups),
    )


def gradients_of(
    nodes: list[Any], optimizers: list[object], chain: tuple[Frame, ...]
) -> dict[int, traced.UnusedGradients]:
    """The part of a backward pass that only one optimizer needs, by its id. 0 stands for no optimizer.

    It is empty unless the pass serves several of them, and so also if they hold only master weights.
    """
    owners = {id(p): id(optimizer) for optimizer in optimizers for p in objects.held_parameters(optimizer)}
    leaves = {node: found for node in nodes if (found := autograd_graph.parameter(node)) is not None}
    by_owner: dict[int, list[Any]] = collections.defaultdict(list)
    for node, leaf in leaves.items():
        if id(leaf) in owners or isinstance(leaf, torch.nn.Parameter):
            by_owner[owners.get(id(leaf), 0)].append(node)
    if not 2 <= len(by_owner) <= _MAX_OWNERS or len(nodes) >= autograd_graph.MAX_NODES:
        return {}
    inner = sorted((node for node in nodes if node not in leaves), key=autograd_graph.sequence)
    found = {}
    for owner, own in by_owner.items():
        needless, shared = _only_for(own, inner)
        found[owner] = traced.UnusedGradients(
            chain=chain,
            is_held=bool(owner),
            tensors=len(own),
            elements=sum(leaves[node].numel() for node in own),
            needless_nodes=needless[:_MAX_LISTED_NODES],
            shared_nodes=shared[:_MAX_LISTED_NODES],
        )
    return found


def _only_for(leaves: list[Any], inner: list[Any]) -> tuple[list[int], list[int]]:
    """The numbers of the nodes that lead only to these leaves, and of those that lead to others too."""
    known, only, partly = set(leaves), [], []
    for node in inner:
        inputs = [following in known for following, _ in node.next_functions if following is not None]
        if inputs and all(inputs):
            known.add(node)
            only.append(autograd_graph.sequence(node))
        elif any(inputs):
            partly.append(autograd_graph.sequence(node))
    return only, partly


def tensor_memory(
    parameters: Iterable[torch.Tensor],
    optimizers: list[object],
    nodes: Iterable[Any] = (),
    line_of_node: Callable[[int], Frame | None] = lambda sequence: None,
    others: Iterable[torch.Tensor] | None = None,
) -> traced.TensorMemory:
    """Activations are what the graph has saved for backward. Each storage counts once, for its first kind."""
    weights = [*parameters, *(p for optimizer in optimizers for p in objects.held_parameters(optimizer))]
    states = [state for optimizer in optimizers for state in objects.optimizer_states(optimizer)]
    devices = {found[0][0] for found in map(objects.storage, weights) if found}
    seen: set[object] = set()

    def new_bytes(tensors: Iterable[torch.Tensor | None]) -> int:
        sizes = dict(filter(None, (objects.storage(tensor) for tensor in tensors if tensor is not None)))
        new = {
            key: size
            for key, size in sizes.items()
            if key not in seen and (key[0] != "cpu" or devices <= {"cpu"})
        }
        seen.update(new)
        return sum(new.values())

    found = traced.TensorMemory(
        parameters_bytes=new_bytes(weights),
        gradients_bytes=new_bytes(weight.grad for weight in weights if weight.is_leaf),
        optimizer_bytes=new_bytes(tensor for state in states for tensor in objects.tensors_in(state)),
    )
    by_line: collections.Counter[Frame | None] = collections.Counter()
    for node in sorted(nodes, key=autograd_graph.sequence):
        if size_bytes := new_bytes(autograd_graph.saved_tensors(node)):
            by_line[line_of_node(autograd_graph.sequence(node))] += size_bytes
    found.activations_bytes = by_line.total() if autograd_graph.SHOWS_SAVED_TENSORS else None
    found.by_line = [(line, size) for line, size in by_line.most_common(_MAX_LINES) if line]
    found.other_bytes = None if others is None else new_bytes(others)
    return found
