"""Operators by input shape, and how fast they did their floating-point operations."""

from __future__ import annotations

from collections import Counter

import numpy as np

from envprof.analysis.trace.arrays import sum_by, to_us
from envprof.analysis.trace.sums import Sums, us_if
from envprof.analysis.trace.view import TraceView
from envprof.summary.detail import FlopRate, ShapeGroup
from envprof.tracefile.model import MISSING, Ints

_NO_INPUTS = ("[]", "null")


class ShapeTotals:
    def __init__(self) -> None:
        self._groups: Sums[tuple[str, str]] = Sums()
        self._rates: Sums[str] = Sums()

    def add(self, view: TraceView) -> None:
        trace = view.trace
        if not trace.shapes and "flops" not in trace.args:
            return
        calls = np.flatnonzero(~view.is_repeat)
        rows, name = view.tree.rows[calls], view.nodes.name[calls].astype(np.int64)
        flops, total_ns = np.maximum(trace.arg("flops", rows), 0), trace.duration_ns(rows)
        counted = flops > 0
        device_ns = view.total_device_ns[calls] if counted.any() else 0
        work_ns = np.where(device_ns, device_ns, total_ns) * counted
        self._rates.add(
            name[counted],
            trace.names.__getitem__,
            calls=counted[counted],
            flops=flops[counted],
            work_ns=work_ns[counted],
        )

        # A call's repeats follow it directly, because each is an only child.
        call_of_node = np.cumsum(~view.is_repeat) - 1
        shapes = trace.arg("shapes", rows)
        shaped = shapes != MISSING

        def per_call(values: Ints) -> Ints:
            return np.asarray(sum_by(call_of_node, values, len(calls))[shaped])

        self._groups.add(
            (shapes * len(trace.names) + name)[shaped],
            lambda code: (trace.names[code % len(trace.names)], trace.shapes[code // len(trace.names)]),
            calls=shaped[shaped],
            self_ns=per_call(view.self_ns),
            total_ns=total_ns[shaped],
            device_ns=per_call(view.device_ns_by(view.work.owner)),
            flops=flops[shaped],
            work_ns=work_ns[shaped],
        )

    def groups(self, *, has_device: bool) -> list[ShapeGroup]:
        found = [
            ShapeGroup(
                name=name,
                shapes=shapes,
                calls=sums["calls"],
                self_cpu_us=to_us(sums["self_ns"]),
                total_cpu_us=to_us(sums["total_ns"]),
                self_device_us=us_if(has_device, sums["device_ns"]),
                flops=sums["flops"] or None,
                flops_per_s=_rate(sums),
            )
            for (name, shapes), sums in self._groups.by_key.items()
            if shapes not in _NO_INPUTS
        ]
        return sorted(found, key=lambda group: (-group.self_cpu_us, group.name, group.shapes))

    def rates(self) -> list[FlopRate]:
        found = [
            FlopRate(
                name=name,
                calls=sums["calls"],
                flops=sums["flops"],
                time_us=to_us(sums["work_ns"]),
                flops_per_s=_rate(sums),
            )
            for name, sums in self._rates.by_key.items()
        ]
        return sorted(found, key=lambda rate: (-rate.flops, rate.name))


def _rate(sums: Counter[str]) -> float | None:
    return round(sums["flops"] * 1e9 / sums["work_ns"], 1) if sums["work_ns"] else None
