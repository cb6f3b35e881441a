"""`small-products`: products whose results are too small to give each of the device's units a tile."""

from __future__ import annotations

import math

from envprof.analysis.evidence import Evidence
from envprof.analysis.work import formulas
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_TILE = 128 * 128
_FEWEST_UNITS = 40  # an unknown device is taken to be as small as the smallest known one
_MIN_CALL_NS = 100_000  # anything shorter is bound by its launch, whatever it fills
_FULL_EFFICIENCY = 0.4
_MOST_SAVED = 0.8


@rule("small-products", needs={"kernels"})
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    available = (work.roof.units if work.roof else None) or _FEWEST_UNITS
    tiles: dict[Call, int] = {}
    for call in work.matrix_calls:
        if work.call_ns(call) >= _MIN_CALL_NS and (sizes := formulas.product_sizes(call.name, call.inputs)):
            number = sizes[0] * math.ceil(sizes[1] * sizes[3] / _TILE)
            # A library may have split the inner size already, and a thin product is bound by memory.
            is_slow = (work.least_ns(call, _FULL_EFFICIENCY) or 0) < work.call_ns(call) / 2
            if 4 * number <= available and is_slow:
                tiles[call] = number
    if not tiles:
        return []
    worst = max(tiles, key=work.call_ns)
    _, rows, inner, columns = formulas.product_sizes(worst.name, worst.inputs) or (0, 0, 0, 0)
    full_ns = sum(work.least_ns(call, _FULL_EFFICIENCY) or 0 for call in tiles) / work.steps
    change = "torch.bmm over pieces of the inner size, and a sum"
    return cause.finding(
        "small-products",
        evidence,
        f"Products such as [{rows:,}, {inner:,}] x [{inner:,}, "
        f"{columns:,}]{cause.in_module([worst])} have results too small to fill the device",
        work.gain(Change(list(tiles), min(1 - full_ns / work.cost_ns(tiles), _MOST_SAVED))),
        f"Batch several together, or use {change}",
        cause.fix("split-products", change),
        worst.chain,
        Figure("tiles of 128 x 128", tiles[worst], "count"),
    )
