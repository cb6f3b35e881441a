"""A device job's steps as its device saw them.

The host waits wherever it next needs a result, so its clock would blame that phase for any change.
"""

from __future__ import annotations

import numpy as np

from envprof.analysis.device_idle import DeviceIdle
from envprof.analysis.rows import ALL_PHASES, each, each_by_phase, following, median, quantile, total
from envprof.analysis.steps import PHASES, count
from envprof.store.steps import Rows

_MIN_STEPS_TO_SCALE = 32  # in fewer steps, the distance that the host runs ahead would distort their time


def retimed(rows: Rows, idle: DeviceIdle, stall_factor: float) -> Rows:
    """`rows` with the device's times. Steps that were not timed keep their total, and their real stalls."""
    timed = idle.on_device
    usual = timed[each(timed, "duration") <= stall_factor * median(timed, "duration")]
    own = following(timed, rows)
    untimed = (timed["index"][own] != rows["index"]) | (rows["count"] > 1)
    nearest_usual_ns = each_by_phase(usual)[:, following(usual, rows)]
    phases_ns = np.where(untimed, nearest_usual_ns, each_by_phase(timed)[:, own])

    host_ns = each_by_phase(rows)
    above_ns = np.maximum(host_ns - [[quantile(rows, phase_ns, 0.5)] for phase_ns in host_ns], 0)
    stalls_ns = np.maximum(above_ns - idle.backlog_ns, 0) * untimed
    if count(rows[untimed]) >= _MIN_STEPS_TO_SCALE:
        usual_ns = total(rows[untimed]) - stalls_ns.sum(axis=0) @ rows["count"]
        phases_ns[:, untimed] *= usual_ns / max(phases_ns.sum(axis=0)[untimed] @ rows["count"][untimed], 1)

    found = rows.copy()
    sums_ns = (phases_ns + stalls_ns) * rows["count"]
    found["duration_ns"] = np.maximum(sums_ns.sum(axis=0), 1)
    for phase in PHASES:
        found[f"{phase}_ns"] = sums_ns[ALL_PHASES.index(phase)]
    # The host's time off its core matters only as far as the device idled.
    off_core_ns = np.maximum(rows["duration_ns"] - rows["thread_cpu_ns"], 0)
    off_core_ns = np.minimum(off_core_ns, found["duration_ns"] * (idle.share or 0))
    found["thread_cpu_ns"] = found["duration_ns"] - off_core_ns
    return found
