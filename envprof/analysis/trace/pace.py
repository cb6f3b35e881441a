"""A rank's own work and its waits, as far as a trace shows them."""

from __future__ import annotations

import statistics

from msgspec.structs import asdict

from envprof.analysis.trace.numbers import TraceNumbers
from envprof.summary.live import Pace
from envprof.summary.run import Process

_POINT_TO_POINT = ("c10d::send", "c10d::recv", "gloo:send", "gloo:recv", "nccl:send", "nccl:recv")
# An unmarked wait on the host is assumed to be here, since DDP waits after backward's last operator.
_WAITS_IN = ("other", "backward", "forward")


def from_trace(process: Process, numbers: TraceNumbers) -> Pace | None:
    waits_ns = sorted(numbers.collective_ns)
    spans_us = [device.span_us for device in numbers.devices or ()]
    step_us = numbers.steps.mean_us or max(spans_us, default=None)
    if not waits_ns or not step_us:
        return None
    # Ranks start their profilers at different moments, and one step pays for that.
    waiting_us = min(statistics.fmean(waits_ns[:-1] if len(waits_ns) > 2 else waits_ns) / 1000, step_us)
    steps = process.steps if process.steps.phase_share else numbers.steps
    shares = asdict(steps.phase_share) if steps.phase_share else {}
    own_us = {phase: share * (steps.mean_us or 0) for phase, share in shares.items() if share is not None}
    left_us = 0 if spans_us else waiting_us  # a device waits beside the host
    for phase in (phase for phase in _WAITS_IN if phase in own_us):
        own_us[phase], left_us = max(own_us[phase] - left_us, 0), max(left_us - own_us[phase], 0)
    return Pace(
        source="trace",
        steps=numbers.steps.count,
        step_us=step_us,
        waiting_us=round(waiting_us, 3),
        own_us={phase: round(float(time_us), 3) for phase, time_us in own_us.items()},
        point_to_point=sends_or_receives(process),
    )


def sends_or_receives(process: Process) -> bool:
    return any(operator.name.startswith(_POINT_TO_POINT) for operator in process.operators or ())
