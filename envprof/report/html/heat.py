"""The heat map of ranks by phase. Its shade is how far a rank is above the median rank."""

from __future__ import annotations

import bisect
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from envprof import units
from envprof.report import outline
from envprof.summary.run import Process, Summary

MAX_ROWS = 32
SHADES = (0.03, 0.1, 0.25, 0.5)  # excess over the median rank, as a share of a step


class Patch(NamedTuple):
    text: str
    shade: int = 0
    rank: int | None = None  # in a shaded patch that stands for several ranks, the one that it shows


@dataclass(frozen=True)
class Row:
    ranks: str
    missing: str
    patches: list[Patch]


@dataclass(frozen=True)
class HeatMap:
    caption: str
    columns: list[str]
    rows: list[Row]
    ranks_per_row: int


def heat_map(summary: Summary) -> HeatMap | None:
    by_attempt = sorted(summary.processes, key=lambda process: (process.attempt or 0, process.steps.count))
    latest = {process.rank: process for process in by_attempt if process.rank is not None}
    by_phase = any(process.steps.phase_share for process in latest.values())
    times_us = {rank: (_phases_us if by_phase else _device_us)(process) for rank, process in latest.items()}
    columns = list(dict.fromkeys(column for times in times_us.values() for column in times))
    ranks = sorted({*latest, *summary.missing_ranks})
    if len(ranks) < 2 or not columns:
        return None
    by_column = [{r: times[name] for r, times in times_us.items() if name in times} for name in columns]
    medians_us = [statistics.median_low(column.values()) for column in by_column]
    size = math.ceil(len(ranks) / MAX_ROWS)
    rows = []
    for group in (ranks[start : start + size] for start in range(0, len(ranks), size)):
        patches = [
            _patch(group, column, median_us, whole_us=medians_us[0])
            for column, median_us in zip(by_column, medians_us, strict=True)
        ]
        missing = [rank for rank in group if rank not in latest]
        note = (
            ""
            if not missing
            else "missing"
            if missing == group
            else f"without {units.spans(missing, most=3)}"
        )
        rows.append(Row(units.spans(group, most=2), note, patches))
    caption = "Mean time per step, by rank and phase" if by_phase else "Time in the trace, by rank"
    return HeatMap(caption, columns, rows, size)


def _phases_us(process: Process) -> dict[str, float]:
    if (mean_us := process.steps.mean_us) is None:
        return {}
    if process.live and (pace := process.live.pace):  # or the ranks that wait would look like the slow ones
        return {"step": pace.step_us, **pace.own_us, "waiting": pace.waiting_us}
    return {"step": mean_us} | {
        name: mean_us * share for name, share in outline.phase_shares(process).items()
    }


def _device_us(process: Process) -> dict[str, float]:
    """A foreign trace has no phases."""
    if not process.devices:
        return {} if process.steps.mean_us is None else {"step": process.steps.mean_us}
    device = max(process.devices, key=lambda each: each.busy_us)
    return {name: getattr(device, f"{name}_us") for name in ("span", "compute", "communication", "idle")}


def _patch(group: list[int], times_us: dict[int, float], median_us: float, whole_us: float) -> Patch:
    rank = max((rank for rank in group if rank in times_us), key=times_us.__getitem__, default=None)
    if rank is None:
        return Patch(units.UNKNOWN)
    shade = bisect.bisect(SHADES, (times_us[rank] - median_us) / whole_us) if whole_us else 0
    return Patch(units.duration(times_us[rank]), shade, rank if shade and len(group) > 1 else None)
