"""What envprof needs of the DataLoader's private names."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset, default_collate

from envprof.capture.compat import names
from envprof.store import snapshots


def stacks_rows_in_memory(loader: object) -> bool:
    """Whether the stock collate function joins rows of a dataset that holds them all in tensors or arrays."""
    state = vars(loader)
    if state.get("collate_fn") is not default_collate or state.get("batch_sampler") is None:
        return False
    dataset = state.get("dataset")
    while type(dataset) is Subset:
        dataset = dataset.dataset
    held = list(getattr(dataset, "__dict__", {}).values())
    held += [item for value in held if type(value) is tuple for item in value[:8]]
    return any(type(value) in (torch.Tensor, np.ndarray) for value in held)


def dataset_kinds() -> Any:
    """The class whose `create_fetcher` a DataLoader worker calls as it starts."""
    kinds = names.find("utils.data._DatasetKind")
    return kinds if hasattr(kinds, "create_fetcher") else None


def fetchers() -> list[Any]:
    """The classes whose `fetch` makes one batch in a DataLoader worker. Empty if torch has moved them."""
    kinds = ("_MapDatasetFetcher", "_IterableDatasetFetcher")
    found = [names.find(f"utils.data._utils.fetch.{kind}") for kind in kinds]
    return found if all(hasattr(kind, "fetch") for kind in found) else []


def loader_key(loader: object) -> tuple[int, int]:
    """The same for a DataLoader and its iterators."""
    state = vars(loader)
    if "_index_sampler" in state:
        return id(state.get("_dataset")), id(state["_index_sampler"])
    batches = state.get("batch_sampler")
    return id(state.get("dataset")), id(state.get("sampler") if batches is None else batches)


def is_first_fetch(iterator: object) -> bool:
    return vars(iterator).get("_num_yielded") == 0


class Backlog(NamedTuple):
    """Batches that workers have made and the job has not had yet."""

    queued: int
    set_aside: int  # taken from the queue out of turn


def backlog(iterator: object) -> Backlog | None:
    """None without workers, or where a queue's length is not to be had, as on macOS."""
    state = vars(iterator)
    try:
        return Backlog(state["_data_queue"].qsize(), sum(len(t) > 1 for t in state["_task_info"].values()))
    except (KeyError, NotImplementedError):
        return None


def settings(loader: object) -> snapshots.LoaderSettings:
    """They are read without running a subclass's code."""
    state = vars(loader)

    def number(value: object) -> int | None:
        return value if type(value) is int else None

    batching = getattr(state.get("batch_sampler"), "__dict__", state)
    return snapshots.LoaderSettings(
        name=type(state.get("dataset")).__name__,
        batch_size=number(batching.get("batch_size")),
        num_workers=number(state.get("num_workers")) or 0,
        prefetch_factor=number(state.get("prefetch_factor")),
        pin_memory=state.get("pin_memory") is True,
        persistent_workers=state.get("persistent_workers") is True,
    )
