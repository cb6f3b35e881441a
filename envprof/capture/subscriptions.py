"""Which collectors hear of which events."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from envprof.capture.context import Collector
from envprof.capture.steps.phases import OWN


class Subscriptions:
    """Keeps a ready list of methods for each frequent event, because every call costs the job time."""

    def __init__(self) -> None:
        self.wake_steps: dict[Collector, float] = {}
        self.update(())

    def update(self, collectors: Sequence[Collector]) -> None:
        self.collectors = collectors
        self.step_with_reading = self.of("step_began")
        self.module_entered, self.module_left = self.of("module_entered"), self.of("module_left")
        self.region_entered, self.region_left = self.of("region_entered"), self.of("region_left")
        self.marked, self.tick, self.window_tick = self.of("marked"), self.of("tick"), self.of("window_tick")
        self.follow_needs()

    def follow_needs(self) -> None:
        """Called whenever a collector's needs have changed."""
        needy = [found for found in self.collectors if found.needs is not Collector.needs]
        by_phase = [[found for found in needy if phase in found.needs.phases] for phase in range(OWN)]
        self.entered = [_methods(following, "entered") for following in by_phase]
        self.left = [_methods(following, "left") for following in by_phase]
        self.step = _methods((found for found in needy if found.needs.steps != "readings"), "step_began")
        self.needs_modules = any(found.needs.modules for found in needy)
        self._needs_every_step = any(found.needs.steps == "every" for found in needy)
        self.fetches = next((found.needs.fetches for found in needy if found.needs.fetches), None)

    def of(self, event: str) -> list[Callable[..., Any]]:
        """`event` is the name of one of `Collector`'s methods."""
        return _methods(self.collectors, event)

    def next_slow_step(self) -> float:
        """The first step whose beginning a collector must hear of."""
        return 0 if self._needs_every_step else min(self.wake_steps.values(), default=math.inf)


def _methods(collectors: Iterable[Collector], name: str) -> list[Callable[..., Any]]:
    inherited = getattr(Collector, name)
    return [getattr(found, name) for found in collectors if getattr(type(found), name) is not inherited]
