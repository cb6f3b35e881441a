"""Sums of several integer columns, by a key that holds across files."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from envprof.analysis.trace.arrays import sum_by, to_us
from envprof.tracefile.model import Ints, Mask

K = TypeVar("K", bound=Hashable)


class Sums(Generic[K]):
    def __init__(self) -> None:
        self.by_key: defaultdict[K, Counter[str]] = defaultdict(Counter)

    def add(self, codes: Ints, key: Callable[[int], K], **columns: Ints | Mask) -> None:
        """`codes` stand for the keys in this file. Each column has a value for each code."""
        distinct, group = np.unique(codes, return_inverse=True)
        sums = [sum_by(group, values.astype(np.int64), len(distinct)).tolist() for values in columns.values()]
        for code, *values in zip(distinct.tolist(), *sums, strict=True):
            totals = self.by_key[key(code)]
            for column, value in zip(columns, values, strict=True):
                totals[column] += value


def us_if(known: bool, value_ns: int) -> float | None:
    return to_us(value_ns) if known else None
