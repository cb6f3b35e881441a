"""The heat map of ranks. Each row's parts add up to its step."""

from __future__ import annotations

import bisect
import math
import statistics
from dataclasses import dataclass
from typing import NamedTuple

from envprof import units
from envprof.report import basis, outline, overview
from envprof.summary.live import Pace
from envprof.summary.run import Process, Summary

_MAX_ROWS = 32
SHADES = (0.03, 0.1, 0.25, 0.5)  # difference from the median rank, as a share of a step
_WAITING = "waiting"


class Patch(NamedTuple):
    text: str
    shade: int = 0
    rank: int | None = None  # the rank shown, if the patch is shaded and its row covers several ranks
    is_effect: bool = False  # a wait for another rank is an effect, not a cause


@dataclass(frozen=True)
class Row:
    ranks: str
    shown_rank: int | None
    is_straggler: bool
    missing: str
    patches: list[Patch]


@dataclass(frozen=True)
class HeatMap:
    caption: str
    basis: str
    columns: list[str]
    rows: list[Row]

    @property
    def notable_ranks(self) -> list[int]:
        """Lists the ranks that have a shaded cause, the darkest first."""
        darkest = {
            row.shown_rank: max(0 if patch.is_effect else patch.shade for patch in row.patches)
            for row in self.rows
            if row.shown_rank is not None
        }
        return sorted(filter(darkest.__getitem__, darkest), key=lambda rank: -darkest[rank])


def heat_map(summary: Summary) -> HeatMap | None:
    latest = outline.by_rank(summary)
    times_us = {rank: parts_us for rank, process in latest.items() if (parts_us := _parts_us(process))}
    columns = list(dict.fromkeys(column for times in times_us.values() for column in times))
    ranks = sorted({*latest, *summary.missing_ranks})
    if len(ranks) < 2 or not columns:
        return None
    slow = {rank for f in summary.findings if f.id == "straggler" for rank in (f.rank, *f.other_ranks)}
    medians_us = {
        name: statistics.median_low(times[name] for times in times_us.values() if name in times)
        for name in columns
    }
    peer_waits_us = [times.get(_WAITING, 0) for rank, times in times_us.items() if rank not in slow]
    usual_wait_us = statistics.median(peer_waits_us or [0])
    # The whole step includes the wait, so neither of the two can be a cause.
    causes = set(columns) - {columns[0], _WAITING} if _WAITING in columns else set(columns)

    def patch(rank: int | None, column: str) -> Patch:
        if rank is None or (time_us := times_us[rank].get(column)) is None:
            return Patch(units.UNKNOWN)
        excess_us, only_waits = time_us - medians_us[column], bool(slow) and rank not in slow
        if column == _WAITING and rank in slow:
            # The others lose this time waiting for the straggler. Shade it here unless a part explains it.
            lost_us = usual_wait_us - time_us
            excess_us = lost_us if standing_out(rank)[1] < lost_us / 2 else 0
        elif column != _WAITING and (only_waits or column not in causes):
            excess_us = 0  # a rank that waits does not hold up the others
        whole_us = medians_us[columns[0]]
        shade = bisect.bisect(SHADES, excess_us / whole_us) if whole_us else 0
        is_effect = column == _WAITING and rank not in slow
        return Patch(units.duration(time_us), shade, rank if shade and size > 1 else None, is_effect)

    def standing_out(rank: int) -> tuple[bool, float]:
        """Ranks that meet in collectives have the same step time, so the parts must tell them apart."""
        parts_us = (us - medians_us[name] for name, us in times_us[rank].items() if name in causes)
        return rank in slow, max(parts_us, default=0)

    size = math.ceil(len(ranks) / _MAX_ROWS)
    rows = []
    for group in (ranks[start : start + size] for start in range(0, len(ranks), size)):
        shown = max((rank for rank in group if rank in times_us), key=standing_out, default=None)
        missing = [rank for rank in group if rank not in latest]
        note = "missing" if missing == group else f"without {units.spans(missing, most=3)}" if missing else ""
        patches = [patch(shown, column) for column in columns]
        rows.append(Row(units.spans(group, most=2), shown, shown in slow, note, patches))
    caption = "Mean step, by rank" if columns[0] == "step" else "Time in the trace, by rank"
    return HeatMap(caption, _basis(latest[min(times_us)], size), columns, rows)


def _parts_us(process: Process) -> dict[str, float]:
    """Returns the whole time first, and then the parts that add up to it."""
    if process.live and (pace := process.live.pace):
        # The wait gets its own column. Otherwise the ranks that wait would look like the slow ones.
        work_us = _work_us(process, pace)
        return {"step" if pace.steps else "span": pace.step_us, **work_us, _WAITING: pace.waiting_us}
    mean_us, shares = process.steps.mean_us, overview.phase_shares(process)
    if process.devices and not shares:
        device = max(process.devices, key=lambda each: each.busy_us)
        exposed_us = device.communication_us - device.overlap_us
        work_us = {"compute": device.busy_us - exposed_us, "communication": exposed_us}
        return {"span": device.span_us, **work_us, "idle": device.idle_us}
    return {} if mean_us is None else {"step": mean_us} | {name: mean_us * s for name, s in shares.items()}


def _waits_on_device(process: Process, pace: Pace) -> bool:
    return pace.source == "trace" and bool(process.devices)


def _work_us(process: Process, pace: Pace) -> dict[str, float]:
    """Splits the part of the step that is not waiting."""
    left_us = max(pace.step_us - pace.waiting_us, 0)
    if _waits_on_device(process, pace):
        # The host's phases overlap the device's wait, so using them would count it twice.
        device = max(process.devices or (), key=lambda each: each.busy_us)
        compute_us = min((device.busy_us - device.communication_us) / (pace.steps or 1), left_us)
        return {"compute": compute_us, "idle": left_us - compute_us}
    if not (own_us := sum(pace.own_us.values())):
        return {"work": left_us}
    return {phase: time_us * left_us / own_us for phase, time_us in pace.own_us.items()}


def _basis(process: Process, ranks_per_row: int) -> str:
    pace = process.live.pace if process.live else None
    is_traced = pace.source == "trace" if pace else not process.steps.phase_share and bool(process.devices)
    text = f"Of {basis.tabled(process) if is_traced else basis.ordinary(process)}"
    if pace and _waits_on_device(process, pace):
        text += ", on the device: waiting is all time in collectives, and idle is the rest of the step"
    text += ". Each row's parts add up to its first figure."
    if ranks_per_row > 1:
        text += f" Of its {ranks_per_row} ranks, it shows the one that stands out most."
    return text
