"""Pieces of the findings' texts."""

from __future__ import annotations

from collections.abc import Sequence

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import locations
from envprof.store.samples import Frame
from envprof.summary.findings import Figure, Finding, Severity

_CRITICAL_SHARE = 0.5


def duration(ns: float) -> str:
    return units.duration(ns / 1000)


def time_figure(label: str, ns: float) -> Figure:
    return Figure(label, round(ns / 1000, 3), "us")


def gain(share: float) -> str:
    """What removing this share of the time would bring."""
    if share > 0.95:  # the factor would be mostly noise
        return "many times faster at best"
    return f"up to {faster(1 / (1 - share))}"


def faster(factor: float) -> str:
    return f"{factor:.{1 if factor < 9.95 else 0}f}x faster"


def takes(evidence: Evidence, share: float, *, plural: bool = False) -> str:
    """The verb and the share for time on the host."""
    ending = "" if plural else "s"
    is_idle_time = evidence.idle is not None and evidence.idle.is_known
    verb = f"leave{ending} the device idle for" if is_idle_time else f"take{ending}"
    return f"{verb} {units.percent(share)} of the loop"


def with_gain(evidence: Evidence, remedy: str, share: float) -> str:
    return f"{remedy}." if evidence.idle_is_unknown else f"{remedy}: {gain(share)}."


def every(period: int) -> str:
    suffix = "th" if period % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(period % 10, "th")
    return f"every {period:,}{suffix} step"


def finding(
    id: str,
    message: str,
    advice: str,
    share: float | None,
    figures: list[Figure],
    *,
    chain: Sequence[Frame] = (),
    severity: Severity | None = None,
    subject: str | None = None,
) -> Finding:
    """Unless given, the severity follows from the share."""
    places = locations(chain)
    return Finding(
        id=id,
        subject=subject,
        severity=severity or ("critical" if (share or 0) >= _CRITICAL_SHARE else "warning"),
        message=message,
        advice=advice,
        share=None if share is None else float(share),
        location=places[-1] if places else None,
        chain=places,
        evidence=[Figure(figure.label, float(figure.value), figure.unit) for figure in figures],
    )
