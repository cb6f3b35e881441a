"""The busiest device in a process's traces, as the rules on devices see it."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from envprof.summary.run import Process
from envprof.summary.trace import Device

_MIN_US = 2_000
_MIN_EVENTS = 10


class TracedDevice(NamedTuple):
    times: Device  # without the waits for a rank that opened its window later, or for earlier work
    max_idle_us: float  # recording slows the host, so a trace can show more than this

    def share(self, time_us: float, min_share: float) -> float | None:
        """Of the time that the trace spans on the device, or None if it is too little to matter."""
        share = min(time_us / max(self.times.span_us, 1), 1)
        return share if time_us >= _MIN_US and share >= min_share else None


def traced_device(process: Process, idle_share: float | None) -> TracedDevice | None:
    # The start-up window holds the loading of weights, during which any device is idle.
    if any(window.in_tables and window.name.startswith("startup") for window in process.windows):
        return None
    used = [device for device in process.devices or () if (device.events or 0) >= _MIN_EVENTS]
    if not used:
        return None
    device = max(used, key=lambda device: device.busy_us)
    if opening_us := device.opening_wait_us:
        spans = {
            name: getattr(device, name) - opening_us for name in ("span_us", "busy_us", "communication_us")
        }
        device = replace(device, **spans)
    if (earlier_us := device.earlier_wait_us) and (causes := device.idle_causes):
        causes = replace(causes, unknown_us=causes.unknown_us - earlier_us)
        device = replace(
            device,
            span_us=device.span_us - earlier_us,
            idle_us=device.idle_us - earlier_us,
            idle_causes=causes,
        )
    return TracedDevice(device, device.span_us * (1 if idle_share is None else idle_share))
