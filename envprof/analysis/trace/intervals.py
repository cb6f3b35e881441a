"""Sets of time as sorted, disjoint intervals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from envprof.tracefile.model import Ints


class Intervals(NamedTuple):
    start_ns: Ints
    end_ns: Ints

    @property
    def length_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())


def union(start_ns: Ints, end_ns: Ints) -> Intervals:
    if not len(start_ns):
        return Intervals(start_ns, end_ns)
    order = np.argsort(start_ns, kind="stable")
    start_ns, reach_ns = start_ns[order], np.maximum.accumulate(end_ns[order])
    gap = start_ns[1:] > reach_ns[:-1]
    return Intervals(start_ns[np.append(True, gap)], reach_ns[np.append(gap, True)])


def either(one: Intervals, other: Intervals) -> Intervals:
    return union(np.append(one.start_ns, other.start_ns), np.append(one.end_ns, other.end_ns))


def overlap_ns(one: Intervals, other: Intervals) -> int:
    return one.length_ns + other.length_ns - either(one, other).length_ns
