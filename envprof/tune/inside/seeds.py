"""Gives every run the same random numbers, so that only a fix can make their results differ."""

from __future__ import annotations

import mmap
import random
import zlib
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import fetch

from envprof.originals import os
from envprof.tune.inside import patching

_unseeded = mmap.mmap(-1, 1)  # forked workers share it


def install() -> None:
    """A job that sets its own seed does so later, and keeps it."""
    rank = os.environ.get("RANK", "")
    _seed(int(rank) if rank.isdecimal() else 0)
    torch.cuda.manual_seed_all(torch.initial_seed())  # it waits until the job starts the device
    patching.replace(fetch._MapDatasetFetcher, "fetch", _fetch)


def seed_fetches(is_on: bool) -> None:
    """It costs time, so it is on only in the steps that are compared."""
    _unseeded[0] = not is_on


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _fetch(call: patching.Function, fetcher: object, indices: Any) -> Any:
    """A batch is augmented in the same way whichever process loads it."""
    if _unseeded[0]:
        return call(fetcher, indices)
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    _seed(zlib.crc32(repr(indices).encode(errors="replace")))
    try:
        return call(fetcher, indices)
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
