"""Calls, self time and total time per operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from envprof.analysis.trace.arrays import sum_by, to_us
from envprof.analysis.trace.launches import DeviceWork
from envprof.analysis.trace.nesting import Tree, repeats, self_times_ns
from envprof.summary.trace import Operator, OperatorKind
from envprof.tracefile.model import MISSING, Ints, Kind, Trace

TABLE_KINDS: dict[Kind, OperatorKind] = {
    Kind.OPERATOR: "operator",
    Kind.RANGE: "range",
    Kind.RUNTIME: "runtime",
}
"""Steps and Python frames are left out, so they neither head the table nor take time from operators."""


@dataclass
class _Sums:
    kind: OperatorKind
    calls: int = 0
    self_cpu_ns: int = 0
    total_cpu_ns: int = 0
    self_device_ns: int = 0
    total_device_ns: int = 0
    flops: int = 0


class OperatorTotals:
    def __init__(self) -> None:
        self.unattributed_device_ns = 0
        self._sums: dict[str, _Sums] = {}

    def add(self, trace: Trace, tree: Tree, work: DeviceWork) -> None:
        size = len(trace.names)
        name = trace.name[tree.rows]
        self_ns = sum_by(name, self_times_ns(trace, tree), size)
        repeat = repeats(tree, name)
        rows, call_name = tree.rows[~repeat], name[~repeat]
        calls = np.bincount(call_name, minlength=size)
        total_ns = sum_by(call_name, trace.duration_ns(rows), size)
        flops = sum_by(call_name, np.maximum(trace.arg("flops", rows), 0), size)
        kind = np.full(size, len(Kind), dtype=np.int8)
        np.minimum.at(kind, call_name, trace.kind[rows])

        owned = work.owner != MISSING
        duration_ns = trace.duration_ns(work.rows)
        self.unattributed_device_ns += int(duration_ns[~owned].sum())
        self_device_ns = sum_by(name[work.owner[owned]], duration_ns[owned], size)
        total_device_ns = _total_device_ns(tree, name, work.owner[owned], duration_ns[owned], size)

        for index in np.flatnonzero(calls).tolist():
            sums = self._sums.setdefault(trace.names[index], _Sums(TABLE_KINDS[Kind(kind[index])]))
            sums.calls += int(calls[index])
            sums.self_cpu_ns += int(self_ns[index])
            sums.total_cpu_ns += int(total_ns[index])
            sums.self_device_ns += int(self_device_ns[index])
            sums.total_device_ns += int(total_device_ns[index])
            sums.flops += int(flops[index])

    def operators(self, *, has_device: bool) -> list[Operator]:
        ordered = sorted(self._sums.items(), key=lambda item: (-item[1].self_cpu_ns, item[0]))
        return [
            Operator(
                name=name,
                kind=sums.kind,
                calls=sums.calls,
                self_cpu_us=to_us(sums.self_cpu_ns),
                total_cpu_us=to_us(sums.total_cpu_ns),
                self_device_us=to_us(sums.self_device_ns) if has_device else None,
                total_device_us=to_us(sums.total_device_ns) if has_device else None,
                flops=sums.flops or None,
            )
            for name, sums in ordered
        ]


def _total_device_ns(tree: Tree, name: Ints, owner: Ints, duration_ns: Ints, size: int) -> Ints:
    """Per name, the device time beneath it. Under two operators of one name, a kernel counts once."""
    if not len(owner):
        return np.zeros(size, dtype=np.int64)
    before_ns = np.cumsum(sum_by(owner + 1, duration_ns, len(name) + 1))
    last = tree.last_descendants()
    beneath_ns = before_ns[last + 1] - before_ns[:-1]
    nodes = np.flatnonzero(beneath_ns)
    nodes = nodes[np.argsort(name[nodes], kind="stable")]
    # The offset keeps each name's nodes apart, so that one running maximum serves all names.
    offset = name[nodes].astype(np.int64) * len(name)
    reach = np.maximum.accumulate(offset + last[nodes])
    outermost = nodes[offset + nodes > np.append(MISSING, reach)[:-1]]
    return sum_by(name[outermost], beneath_ns[outermost], size)
