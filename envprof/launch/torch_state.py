"""What the job's torch knows about this process. Nothing here talks to other ranks."""

from __future__ import annotations

import torch

from envprof.originals import os


def in_loader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def distributed_rank() -> tuple[int, int] | None:
    """Rank and world size, once the job has called `init_process_group`."""
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def store_address() -> tuple[str | None, object] | None:
    """Where the default process group's ranks met: a host and port, or None and a file."""
    default_store = getattr(torch.distributed.distributed_c10d, "_get_default_store", None)
    store = default_store() if default_store else None
    while hasattr(store, "underlying_store"):
        store = store.underlying_store  # type: ignore[union-attr]
    if host := getattr(store, "host", None):
        return host, getattr(store, "port", None)
    return (None, os.path.abspath(path)) if (path := getattr(store, "path", None)) else None
