"""Grouping and joining of integer columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from envprof.tracefile.model import MISSING, Ints, Mask, Trace


def to_us(value_ns: float) -> float:
    return round(value_ns / 1000, 3)


def sum_by(keys: Ints, values: Ints, size: int) -> Ints:
    sums = np.zeros(size, dtype=np.int64)
    np.add.at(sums, keys, values)
    return sums


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Each key with its positions."""
    if len(keys):
        order = np.argsort(keys, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[positions[0]]), positions


def find(wanted: Ints, keys: Ints) -> Ints:
    """The first position in `keys` of each wanted id, or MISSING."""
    if not len(keys) or not len(wanted):
        return np.full(len(wanted), MISSING, dtype=np.int64)
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return np.where((keys[found] == wanted) & (wanted != MISSING), found, MISSING)


def take(values: Ints, positions: Ints) -> Ints:
    """`values[positions]`, with MISSING passed through."""
    taken = np.full(len(positions), MISSING, dtype=np.int64)
    known = positions != MISSING
    taken[known] = values[positions[known]]
    return taken


def named(trace: Trace, rows: Ints, test: Callable[[str], object]) -> Mask:
    """Which rows have a name that passes `test`; each name is tested once."""
    name = trace.name[rows]
    used = np.flatnonzero(np.bincount(name))
    passes = np.zeros(len(trace.names), dtype=np.bool_)
    passes[used] = [bool(test(trace.names[index])) for index in used.tolist()]
    return passes[name]


def percentile(ordered: Ints | Sequence[int], fraction: float) -> float:
    """Interpolates as `numpy.percentile` does, whose first call costs more than a small trace's analysis."""
    position = fraction * (len(ordered) - 1)
    below = int(position)
    low, high = int(ordered[below]), int(ordered[min(below + 1, len(ordered) - 1)])
    return low + (high - low) * (position - below)
