"""The files of the detail options that need no trace."""

from __future__ import annotations

from msgspec import Struct

# Snapshots in the process's folder.
LOADERS = "loader-waits"
PARALLELISM = "parallelism"  # a summary.detail.Parallelism
# Written by the analysis.
FOLDED = "stacks.folded"
FOLDED_DEVICE = "stacks-device.folded"


class LoaderSettings(Struct, frozen=True):
    name: str
    batch_size: int | None
    num_workers: int
    prefetch_factor: int | None
    pin_memory: bool
    persistent_workers: bool


class LoaderWaits(Struct):
    settings: LoaderSettings
    bins: dict[int, int]  # of the waits, as in `timing.RegionTotals`
    passes: int = 0
    first_batches: int = 0
    first_batches_ns: int = 0
    starved: int | None = None
    total_ns: int = 0
    min_ns: int = 0
    max_ns: int = 0
