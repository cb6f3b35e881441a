"""Why a comparison is undecided, and what would settle it."""

from __future__ import annotations

from collections.abc import Iterator

from envprof import units
from envprof.compare.circumstances import Circumstances
from envprof.compare.step_time import Timing
from envprof.messages import Message

_ENOUGH_STEPS = 50
_BUSY_SHARE = 0.03
_ENOUGH_RUNS = 5

NO_STEPS = Message(
    "settle-steps",
    "A side has no steps, so there is no step time. Call envprof.step() in the loop, or the "
    "profiler's step() for a plain trace.",
)
INCOMPLETE = Message("settle-incomplete", "The new side is incomplete, so it cannot pass. Run it to its end.")


def to_settle(base: Timing, new: Timing, given: Circumstances) -> Iterator[Message]:
    if given.other_machine:
        text = "The sides were not measured alike. Record both on one machine, in the same way."
        yield Message("settle-machine", text)
        return
    for name, side in (("base", base), ("new", new)):
        if (steps := min(sum(each.steps) for each in side.baselines)) < _ENOUGH_STEPS:
            text = f"A {name} run has {units.counted(steps, 'usable step')}. Record {_ENOUGH_STEPS} or more."
            yield Message("settle-steps", text)
        if side.unsure_share > _BUSY_SHARE:
            text = (
                f"Up to {units.percent(side.unsure_share)} of the {name} side's time may be other programs' "
                "doing. Use a quieter machine, or fewer threads and workers than it has free cores."
            )
            yield Message("settle-contention", text)
    runs = min(len(base.baselines), len(new.baselines))
    wanted = max(_ENOUGH_RUNS, 2 * runs) if given.in_turn else _ENOUGH_RUNS
    text = (
        f"The machine's drift could account for the doubt. Run the two versions in turn on one machine, "
        f"{wanted} times each, and compare the two output folders."
    )
    yield Message("settle-repeats", text)
