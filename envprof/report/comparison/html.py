"""A comparison as one self-contained page."""

from __future__ import annotations

from typing import NamedTuple

from envprof.report.comparison import outline
from envprof.report.html.page import render_page
from envprof.summary.comparison import Change, Comparison

_DEFAULT_ROWS = 300
_TONES = {"slower": "warning", "faster": "good", "same": "good", "inconclusive": "info"}
_GATE_TONES = {"failed": "critical", "passed": "good", "undecided": "warning"}
_MIN_REACH = 0.05


class _Scale(NamedTuple):
    """Horizontal positions in the picture of the interval, in per cent."""

    low: float
    estimate: float
    high: float
    zero: float
    limit: float | None


def render(found: Comparison, *, rows: int | None = None) -> str:
    return render_page(
        "comparison.html",
        assets=("comparison.css",),
        found=found,
        outline=outline,
        tone=_GATE_TONES[found.gate] if found.gate else _TONES[found.verdict],
        scale=_scale(found.change, found.limit) if found.change else None,
        tables=outline.tables(found, _DEFAULT_ROWS if rows is None else rows),
    )


def _scale(change: Change, limit: float | None) -> _Scale:
    left, right = min(change.low, -_MIN_REACH), max(change.high, limit or 0, _MIN_REACH)

    def at(value: float) -> float:
        return round(10 + 80 * (value - left) / (right - left), 2)

    return _Scale(
        at(change.low), at(change.estimate), at(change.high), at(0), None if limit is None else at(limit)
    )
