"""Reads how a job is spread over its ranks. Nothing here communicates, or imports what the job has not."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import torch

from envprof.capture.compat import names

Setting = str | int | float | bool | None


class Group(NamedTuple):
    name: str
    description: str | None
    backend: str
    ranks: list[int]


class Issued(msgspec.Struct):
    """A collective in torch's flight recorder."""

    time_created_ns: int
    process_group: list[str]  # name and description
    input_sizes: list[list[int]] = msgspec.field(default_factory=list)
    input_dtypes: list[str] = msgspec.field(default_factory=list)
    is_p2p: bool = False  # only some versions record `send` and `recv`


class _Flight(msgspec.Struct):
    entries: list[Issued] = msgspec.field(default_factory=list)


def _world() -> Any:
    return getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)


def group_count() -> int:
    return len(getattr(_world(), "pg_group_ranks", ()))


def groups() -> list[Group]:
    """Those that this rank is in."""
    world = _world()
    found = []
    for group, ranks in dict(getattr(world, "pg_group_ranks", {})).items():
        name, entry = world.pg_names.get(group), world.pg_map.get(group)
        if name is not None and entry is not None:
            description = getattr(group, "group_desc", None)
            description = None if description in ("", "undefined") else description
            found.append(Group(str(name), description, str(entry[0]), sorted(ranks)))
    return found


def recent_collectives() -> list[Issued]:
    """gloo's, with the group that its trace events lack. Empty before torch 2.8, or with the recorder off."""
    dump = names.find("_C._distributed_c10d._dump_fr_trace_json")
    if dump is None or not group_count():
        return []
    try:
        entries = msgspec.json.decode(dump(True, False), type=_Flight).entries
    except (RuntimeError, TypeError, msgspec.DecodeError):
        return []
    return [entry for entry in entries if not entry.is_p2p]


def _is(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def _group_name(group: object) -> str | None:
    name = getattr(group, "group_name", None)
    return None if name is None else str(name)


def strategy(module: Any) -> tuple[str, dict[str, Setting]] | None:
    """The name and settings of the wrapper that `module` is, if it is one."""
    state = vars(module)
    if _is(module, "torch.nn.parallel", "DistributedDataParallel"):
        keys = ("bucket_bytes_cap", "find_unused_parameters", "gradient_as_bucket_view", "static_graph")
        return "DDP", {"group": _group_name(state.get("process_group")), **{k: state.get(k) for k in keys}}
    if _is(module, "torch.nn.parallel", "DataParallel"):
        return "DataParallel", {"devices": len(state.get("device_ids", ()))}
    if _is(module, "torch.distributed.fsdp", "FullyShardedDataParallel"):
        return "FSDP", {
            "group": _group_name(state.get("process_group")),
            "sharding_strategy": getattr(state.get("sharding_strategy"), "name", None),
            "use_orig_params": state.get("_use_orig_params"),
            "cpu_offload": getattr(state.get("cpu_offload"), "offload_params", None),
        }
    if _is(module, "torch.distributed.fsdp", "FSDPModule"):
        return "FSDP2", {}
    return None


def optimizer_strategy(optimizer: object) -> tuple[str, dict[str, Setting]] | None:
    if _is(optimizer, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
        return "ZeRO", {"group": _group_name(vars(optimizer).get("process_group"))}
    return None


class Mesh(NamedTuple):
    device_type: str
    shape: tuple[int, ...]
    dimensions: tuple[str, ...] | None


class Layout(NamedTuple):
    name: str
    placement: str | None  # None for an ordinary tensor
    mesh: Mesh | None
    elements: int
    local_elements: int
    local_bytes: int


def layouts(modules: list[tuple[str, Any]]) -> list[Layout]:
    """Of each parameter of these named modules, once. The job's tensor modes see nothing of it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return list({id(tensor): _layout(name, tensor) for name, tensor in _parameters(modules)}.values())


def _parameters(modules: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for path, module in modules:
        if (flat := getattr(vars(module).get("_handle"), "flat_param", None)) is not None:
            yield f"{path}._flat_param".lstrip("."), flat
        for name, tensor in vars(module).get("_parameters", {}).items():
            # With use_orig_params, FSDP's parameters are views of the flat one.
            if tensor is not None and (_is_flat(tensor) or not vars(tensor).get("_fsdp_flattened")):
                yield f"{path}.{name}".lstrip("."), tensor


def _is_flat(tensor: object) -> bool:
    return "_unpadded_unsharded_size" in vars(tensor)


def _layout(name: str, tensor: Any) -> Layout:
    elements = local_elements = tensor.numel()
    placement = mesh = None
    if _is(tensor, "torch.distributed.tensor", "DTensor"):
        found = tensor.device_mesh
        dimensions = tuple(found.mesh_dim_names) if found.mesh_dim_names else None
        mesh = Mesh(found.device_type, tuple(map(found.size, range(found.ndim))), dimensions)
        labels = [f"{dimension}=" for dimension in dimensions] if dimensions else [""] * found.ndim
        parts = (repr(part).replace("dim=", "") for part in tensor.placements)
        placement = ", ".join(map("".join, zip(labels, parts, strict=True)))
        local_elements = tensor._local_tensor.numel()
    elif _is_flat(tensor):
        elements = tensor._unpadded_unsharded_size.numel()
        local_elements = getattr(tensor, "_sharded_size", tensor.shape).numel()
        placement = "flat shard" if local_elements < elements else "flat, whole"
    return Layout(name, placement, mesh, elements, local_elements, local_elements * tensor.element_size())
