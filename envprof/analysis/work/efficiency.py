"""How far each operator, and the step as a whole, is from the hardware's limit."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from envprof.analysis.trace.arrays import groups, to_us
from envprof.analysis.work import formulas
from envprof.analysis.work.model import Work
from envprof.analysis.work.roofs import Roof
from envprof.summary.work import Efficiency, OperatorEfficiency
from envprof.tracefile.inputs import Shape
from envprof.tracefile.model import MISSING, Ints, Kind

MAX_OPERATORS = 200
# Work that the roof would finish in this time is bound by starting it.
_LAUNCH_NS = {"device": 3_000, "host": 2_000}
TENSOR_CORE_KERNEL = re.compile(r"tf32|s1688|xf32|tensorop", re.IGNORECASE)


class _Key(NamedTuple):
    name: str
    shapes: tuple[Shape, ...]
    dtype: str | None
    uses_tf32: bool
    is_matrix: bool


def of(work: Work, steps: float, step_ns: float) -> Efficiency | None:
    """`steps` is how many the whole trace holds, or 0. `step_ns` is then the whole trace's time."""
    calls, view = work.calls, work.calls.view
    if not view.trace.inputs:
        return None
    time_ns = view.total_device_ns if work.on_device else work.host_ns
    sums: dict[_Key, Counter[str]] = {}
    counted = _counted(work)
    for nodes, count in counted:
        call = calls.at(int(nodes[0]))
        uses_tf32 = count.is_matrix and any(map(TENSOR_CORE_KERNEL.search, call.kernels))
        key = _Key(call.name, tuple(call.inputs.shapes), call.inputs.dtype, uses_tf32, count.is_matrix)
        sums.setdefault(key, Counter()).update(
            calls=len(nodes),
            flops=count.flops * len(nodes),
            size=count.size_bytes * len(nodes),
            ns=int(time_ns[nodes].sum()),
        )
    if not sums:
        return None
    roof = work.roof if work.on_device else _at_least_what_was_seen(work.roof, sums)
    operators = [_operator(key, each, roof, work.on_device) for key, each in sums.items() if each["ns"]]
    operators.sort(key=lambda each: -(each.time_us if each.wasted_us is None else each.wasted_us))
    matrices = {key: each["flops"] for key, each in sums.items() if key.is_matrix}
    flops = sum(matrices.values()) / (steps or 1)
    main = max(matrices, key=matrices.__getitem__, default=None)
    peak = roof.peak(main.dtype, uses_tf32=main.uses_tf32) if roof and main else None
    rate = flops * 1e9 / step_ns if flops and step_ns else None
    return Efficiency(
        flops_per_step=flops if flops and steps else None,
        flops_per_s=rate and round(rate, 1),
        peak_flops_per_s=peak,
        peak_source=roof.source if roof and peak else None,
        mfu=round(rate / peak, 6) if rate and peak else None,
        uncounted_share=round(_uncounted_share(work, np.concatenate([nodes for nodes, _ in counted])), 4),
        operators=operators[:MAX_OPERATORS],
        peak_bytes_per_s=roof.bytes_per_s if roof else None,
        steps=steps or None,
    )


def _counted(work: Work) -> list[tuple[Ints, formulas.Count]]:
    """The outermost calls that have a formula, in groups with the same arguments."""
    calls, view = work.calls, work.calls.view
    is_known = calls.has_name(formulas.formula_for) & (calls.inputs_of_node != MISSING)
    is_known &= view.trace.kind[view.tree.rows] == Kind.OPERATOR
    if work.window:
        is_known &= calls.step_of_node < work.steps
    nodes = np.flatnonzero(calls.outermost_among(is_known))
    found = []
    for _, positions in groups(calls.inputs_of_node[nodes] * len(view.trace.names) + view.nodes.name[nodes]):
        if count := calls.at(int(nodes[positions[0]])).count:
            found.append((nodes[positions], count))
    return found


def _uncounted_share(work: Work, counted: Ints) -> float:
    calls, view = work.calls, work.calls.view
    if work.on_device:
        whole_ns = float(view.trace.duration_ns(view.work.rows).sum())
        return max(1 - float(view.total_device_ns[counted].sum()) / max(whole_ns, 1), 0)
    # Host times are estimates. One call that seems shorter than its parts must not hide the other calls.
    parts_ns = np.bincount(calls.top_of_node[counted] + 1, work.host_ns[counted], len(work.host_ns) + 1)[1:]
    uncounted_ns = np.maximum(work.host_ns - parts_ns, 0)[calls.is_top].sum()
    return float(uncounted_ns / max(work.host_ns[calls.is_top].sum(), 1))


def _at_least_what_was_seen(roof: Roof | None, sums: dict[_Key, Counter[str]]) -> Roof | None:
    """torch's libraries can beat the measurement, as with instructions for half precision."""
    if roof is None or not roof.source.startswith("measured"):
        return roof
    rates = dict(roof.flops_per_s)
    for key, each in sums.items():
        if key.is_matrix and each["ns"] > 100_000 * each["calls"]:
            rate, dtype = 1e9 * each["flops"] / each["ns"], key.dtype or "any"
            if rate > (roof.peak(key.dtype) or 0):
                rates[dtype] = max(rate, rates.get(dtype, 0))
    return roof._replace(flops_per_s=rates)


def _operator(key: _Key, sums: Counter[str], roof: Roof | None, on_device: bool) -> OperatorEfficiency:
    found = OperatorEfficiency(
        name=key.name,
        input_shapes=list(map(list, key.shapes)),
        dtype=key.dtype,
        calls=sums["calls"],
        flops=sums["flops"],
        bytes=sums["size"],
        time_us=to_us(sums["ns"]),
        bound=None,
        roof_share=None,
    )
    peak = roof and roof.peak(key.dtype if key.is_matrix else "float32", uses_tf32=key.uses_tf32)
    if roof and peak and (roof.bytes_per_s or key.is_matrix):
        compute_ns, memory_ns = 1e9 * sums["flops"] / peak, 1e9 * sums["size"] / (roof.bytes_per_s or np.inf)
        least_ns = max(compute_ns, memory_ns)
        found.bound = "compute" if compute_ns >= memory_ns else "memory"
        if least_ns < _LAUNCH_NS["device" if on_device else "host"] * sums["calls"]:
            found.bound = "launch"
        found.roof_share = round(min(least_ns / sums["ns"], 1), 4)  # a cache can beat the memory's roof
        found.wasted_us = to_us(max(sums["ns"] - least_ns, 0))
    return found
