"""The roofline: each costly operator's rate against its FLOPs per byte, on logarithmic axes."""

from __future__ import annotations

import math
from typing import NamedTuple

from envprof import units
from envprof.report.html.plots import axis_label
from envprof.report.overview import clipped
from envprof.summary.work import Efficiency, OperatorEfficiency

_MAX_DOTS = 60
_MIN_COST = 0.005  # of the costliest operator's time. Cheaper operators would only stretch the axes.
_MAX_NAME_CHARS = 200
_MAX_TICKS = 6


class Dot(NamedTuple):
    left: float  # percent
    down: float
    radius: float  # pixels
    bound: str
    reading: str


class Roofline(NamedTuple):
    dots: list[Dot]  # the costliest first
    roof: list[tuple[float, float]]  # its corners, in percent
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    remark: str


class _Axis:
    """A logarithmic axis, from a power of ten below the values to a little above them."""

    def __init__(self, values: list[float]) -> None:
        self.low, self.high = math.floor(math.log10(min(values)) - 0.1), math.log10(max(values)) + 0.4

    def percent(self, value: float) -> float:
        return round(100 * (math.log10(value) - self.low) / (self.high - self.low), 2)

    def powers(self) -> list[float]:
        every = math.ceil((self.high - self.low) / _MAX_TICKS)
        return [10.0**power for power in range(self.low, math.ceil(self.high), every)]


def roofline(efficiency: Efficiency | None) -> Roofline | None:
    """Returns None if no operator does arithmetic."""
    operators = efficiency.operators if efficiency else []
    counted = [each for each in operators if min(each.flops, each.bytes, each.time_us) > 0]
    if not efficiency or not counted:
        return None
    counted.sort(key=lambda each: -each.time_us)
    shown = [each for each in counted[:_MAX_DOTS] if each.time_us >= _MIN_COST * counted[0].time_us]
    peak, bandwidth = efficiency.peak_flops_per_s, efficiency.peak_bytes_per_s
    ridge = peak / bandwidth if peak and bandwidth else None
    across = _Axis([*map(_intensity, shown), *filter(None, [ridge])])
    ends = [10.0**across.low, 10.0**across.high]
    corners = [(x, min(peak, x * (bandwidth or math.inf))) for x in sorted([*ends, ridge or ends[0]]) if peak]
    if bandwidth and not peak:  # the peak depends on the dtype, and no matrix product gave one
        corners = [(x, x * bandwidth) for x in ends]
    up = _Axis([*map(_rate, shown), *(rate for _, rate in corners)])
    return Roofline(
        dots=[
            Dot(
                left=across.percent(_intensity(each)),
                down=round(100 - up.percent(_rate(each)), 2),
                radius=round(3 + 11 * math.sqrt(each.time_us / shown[0].time_us), 1),
                bound=each.bound or "unknown",
                reading=_reading(each),
            )
            for each in shown
        ],
        roof=[(across.percent(x), round(100 - up.percent(rate), 2)) for x, rate in corners],
        levels=[(round(100 - up.percent(rate), 2), axis_label(units.amount, rate)) for rate in up.powers()],
        ticks=[(across.percent(x), f"{x:g}") for x in across.powers()],
        remark=_remark(efficiency, len(shown)),
    )


def _intensity(operator: OperatorEfficiency) -> float:
    return operator.flops / operator.bytes


def _rate(operator: OperatorEfficiency) -> float:
    return 1e6 * operator.flops / operator.time_us


def _reading(operator: OperatorEfficiency) -> str:
    text = (
        f"{clipped(f'{operator.name} {operator.input_shapes}', _MAX_NAME_CHARS)}: "
        f"{units.duration(operator.time_us)} in {units.counted(operator.calls, 'call')}, "
        f"{units.amount(_rate(operator))}FLOP/s at {_intensity(operator):.3g} FLOPs a byte"
    )
    if operator.bound:
        text += f"; {units.percent(operator.roof_share)} of its roof, bound by {operator.bound}"
    return text


def _remark(efficiency: Efficiency, shown: int) -> str:
    peaks = {"FLOP/s": efficiency.peak_flops_per_s, "B/s": efficiency.peak_bytes_per_s}
    roof = " and ".join(f"{units.amount(peak)}{unit}" for unit, peak in peaks.items() if peak)
    source = f" for the main dtype ({efficiency.peak_source})" if efficiency.peak_source else ""
    opening = f"The roof is {roof}{source}." if roof else "The hardware's roof is unknown."
    return (
        f"{opening} The dots are the {shown:,} costliest operators and shapes with FLOPs, sized by their "
        "time. A cache can lift one above the slope. "
        f"{units.percent(efficiency.uncounted_share)} of the operators' time has no formula."
    )
