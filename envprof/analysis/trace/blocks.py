"""One device's allocations and releases, paired into blocks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from envprof.tracefile.model import MISSING, Ints, Mask, Trace


@dataclass(frozen=True)
class History:
    """Events in order of time."""

    rows: Ints
    change_bytes: Ints
    in_use_bytes: Ints
    """Before the first event, then after each."""
    released_by: Ints | None
    """For an allocation, the event that ended it, or one past the last. None without addresses."""
    knows_earlier: bool
    """Whether `in_use_bytes` includes blocks from before the trace."""


def history(trace: Trace, rows: Ints, *, on_cpu: bool) -> History:
    rows = rows[np.argsort(trace.start_ns[rows], kind="stable")]
    change, address, stated = (trace.arg(column, rows) for column in ("change", "address", "in_use"))
    # torch's running total for the CPU goes wrong from its second window on: it keeps the blocks that
    # were released in between, and gives their sizes to later blocks at the same addresses.
    if (address == MISSING).any():
        known = _matched_by_size(change)
        return History(rows[known], change[known], np.append(0, np.cumsum(change[known])), None, False)
    knows_earlier = not on_cpu and bool((stated >= 0).all())
    if not knows_earlier:
        known = change > 0
        ends = _next_at_address(address)[known]
        known[ends[ends < len(rows)]] = True
        rows, change, address = rows[known], change[known], address[known]
    following = _next_at_address(address)
    if knows_earlier:
        return History(rows, change, np.append(stated[0] - change[0], stated), following, True)
    # A block ends when its address is used again, even if a thread that is not recorded released it.
    steps = np.append(np.maximum(change, 0), 0)
    np.subtract.at(steps, following, np.maximum(change, 0))
    return History(rows, change, np.append(0, np.cumsum(steps[:-1])), following, False)


def _next_at_address(address: Ints) -> Ints:
    order = np.argsort(address, kind="stable")
    following = np.full(len(address), len(address), dtype=np.int64)
    same = address[order[1:]] == address[order[:-1]]
    following[order[:-1][same]] = order[1:][same]
    return following


def _matched_by_size(change: Ints) -> Mask:
    """The allocations, and the releases that one of them can account for."""
    alive: Counter[int] = Counter()
    known = []
    for size in change.tolist():
        known.append(size > 0 or alive[-size] > 0)
        if known[-1]:
            alive[abs(size)] += 1 if size > 0 else -1
    return np.array(known, dtype=np.bool_)
