"""How fast the machine ran while the job stepped, and what else it did."""

from __future__ import annotations

from msgspec import Struct

SNAPSHOT = "noise"


class Mark(Struct, array_like=True, gc=False):
    """Taken as a step began."""

    step: int
    queued_ns: int | None  # so far, the stepping thread was ready to run but had no core
    yardstick_ns: int  # the time for a fixed piece of work


class Noise(Struct, kw_only=True):
    """From the end of step 0 to the end of the process. What this system does not tell is None."""

    watched_ns: int
    helpers_queued_ns: int | None  # threads other than the stepping one were ready to run but had no core
    stolen_share: float | None  # of the time that the job's cores had work, the hypervisor ran other guests
    neighbours_share: float | None  # of the job's cores' time, used by neither the process nor its children
    marks: list[Mark]
