"""A run's main figures as a flat dictionary, under the names that every tracker gets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import get_args

from msgspec.structs import asdict

from envprof.report import findings, overview
from envprof.summary.findings import Severity
from envprof.summary.run import Steps, Summary

PREFIX = "envprof/"
Metrics = dict[str, float]


def of_run(summary: Summary) -> Metrics:
    """Throughput and findings cover all ranks. The other figures are the first rank's."""
    process = overview.lead(summary)
    series = process.charts.steps if process.charts else None
    highest = {
        kind: max(filter(None, readings), default=None)
        for kind, readings in (series.memory_bytes if series else {}).items()
    }
    by_kind = process.memory_by_kind.parts_bytes() if process.memory_by_kind else {}
    shares: dict[str, float] = {}
    for finding in summary.findings:
        if finding.share is not None:
            shares[finding.id] = max(finding.share, shares.get(finding.id, 0))
    return of_steps(process.steps, summary) | named(
        {
            "steps": process.steps.count,
            "memory/host_bytes": process.peak_memory_bytes,
            "memory/device_allocated_bytes": highest.get("device_allocated"),
            "memory/device_reserved_bytes": highest.get("device_reserved"),
            **{f"memory/{kind}_bytes": size_bytes or None for kind, size_bytes in by_kind.items()},
            **{f"finding_share/{name}": share for name, share in shares.items()},
        }
    )


def of_steps(steps: Steps, summary: Summary | None) -> Metrics:
    """Describes some steps of the first rank. `summary` supplies the work in a step, and the findings."""
    times_us = {"median": steps.median_us, "mean": steps.mean_us, "p95": steps.p95_us, "max": steps.max_us}
    found = {f"step/{name}_ms": time_us and time_us / 1000 for name, time_us in times_us.items()}
    if steps.phase_share and steps.mean_us:
        for phase, share in asdict(steps.phase_share).items():
            found[f"phase/{phase}_ms"] = share and share * steps.mean_us / 1000
    if summary:
        found |= _rates(steps, summary) | _findings(summary)
        found["missing_ranks"] = len(summary.missing_ranks) or None
    return named(found)


def named(figures: Mapping[str, float | None]) -> Metrics:
    """Adds the prefix to each name, and drops the unknown values."""
    return {
        PREFIX + name: float(value)
        for name, value in figures.items()
        if value is not None and math.isfinite(value)
    }


def _rates(steps: Steps, summary: Summary) -> dict[str, float | None]:
    process = overview.lead(summary)
    throughput = summary.throughput or process.throughput
    rates = {
        "samples_per_s": throughput.samples_per_s if throughput else None,
        "tokens_per_s": throughput.tokens_per_s if throughput else None,
        "mfu": process.efficiency.mfu if process.efficiency else None,
    }
    if not steps.mean_us or not process.steps.mean_us:
        return {}
    speed = process.steps.mean_us / steps.mean_us
    scaled = {name: rate and rate * speed for name, rate in rates.items()}
    # Another segment's model has other FLOPs, so its step time says nothing about the MFU.
    return scaled | {"mfu": rates["mfu"]} if len(process.segments or ()) > 1 else scaled


def _findings(summary: Summary) -> dict[str, float | None]:
    """A run with too few steps reports no counts, because zero findings would look like good news."""
    if not summary.findings and not findings.have_enough_steps(summary.processes):
        return {}
    severities = [finding.severity for finding in summary.findings]
    return {f"findings/{severity}": severities.count(severity) for severity in get_args(Severity)}
