"""What the device's events tell about steps, kept in bounded room. Nothing here touches the device."""

from __future__ import annotations

import collections
import random

from envprof.store import snapshots, steps

MAX_STEPS = 1024
_MAX_UNMATCHED_STEPS = 10_000
_MAX_CLOCK_DRIFT = 0.0002  # between the host's clock and the device's


class Backlog:
    """How far the device is behind the host, at the least, and from that how long it can have been idle."""

    def __init__(self) -> None:
        self.least_ns = 0

    def advance(self, host_ns: int, device_ns: int, *, was_behind: bool) -> int:
        """Takes the time from one edge to the next on both clocks, and returns the most idle time in it.

        The device works until it reaches the first edge. It can idle only from then until the host reaches
        the second. `was_behind` says that it had not reached the first by that time.
        """
        before_ns = max(self.least_ns, host_ns) if was_behind else min(self.least_ns, host_ns)
        self.least_ns = max(before_ns + device_ns - round(host_ns * (1 + _MAX_CLOCK_DRIFT)), 0)
        return max(min(device_ns, host_ns - before_ns), 0)


class DeviceSteps:
    def __init__(self) -> None:
        # Steps that the device has finished, and the flags of those that the host has: either may be ahead.
        self._finished: collections.deque[snapshots.DeviceStep] = collections.deque(
            maxlen=_MAX_UNMATCHED_STEPS
        )
        self._flags: collections.deque[tuple[int, int, int]] = collections.deque(maxlen=_MAX_UNMATCHED_STEPS)
        self._kept: list[snapshots.DeviceStep] = []
        self._totals: dict[tuple[int, int], snapshots.DevicePhases] = {}
        self._chance = random.Random(0)

    def add(self, step: snapshots.DeviceStep) -> None:
        """On the job's thread. The rest runs on the writing thread."""
        self._finished.append(step)

    def match(self, rows: steps.Rows) -> None:
        """Keeps the steps that both the device and the host have finished."""
        self._flags += rows[-_MAX_UNMATCHED_STEPS:][["numbering", "index", "flags"]].tolist()
        while self._finished and self._flags:
            step, (numbering, index, flags) = self._finished[0], self._flags[0]
            if (numbering, index) == (step.numbering, step.index):
                step.flags = flags
                self._keep(step)
            (self._flags if (numbering, index) < (step.numbering, step.index) else self._finished).popleft()

    def contents(self) -> dict[str, object]:
        if not self._kept:
            return {}
        return {snapshots.DEVICE_STEPS: self._kept, snapshots.DEVICE_PHASES: list(self._totals.values())}

    def _keep(self, step: snapshots.DeviceStep) -> None:
        blank = snapshots.DevicePhases(step.numbering, step.flags, 0, dict.fromkeys(snapshots.STEP_PHASES, 0))
        totals = self._totals.setdefault((step.numbering, step.flags), blank)
        totals.steps += step.weight
        for phase, time_ns in zip(snapshots.STEP_PHASES, step.device_ns, strict=True):
            totals.phases_ns[phase] += time_ns * step.weight
        if len(self._kept) >= MAX_STEPS:
            self._thin()
        self._kept.append(step)

    def _thin(self) -> None:
        """Merges neighbours, so that at most about half of the steps remain, with similar weights."""
        max_weight = 4 * sum(step.weight for step in self._kept) / MAX_STEPS
        first, *later = self._kept
        self._kept = [first]
        for step in later:
            if self._kept[-1].weight + step.weight <= max_weight:
                step = self._one_of(self._kept.pop(), step)
            self._kept.append(step)

    def _one_of(self, first: snapshots.DeviceStep, second: snapshots.DeviceStep) -> snapshots.DeviceStep:
        """Picks one at random to stand for both. Always taking the first would miss every other step."""
        (chosen,) = self._chance.choices([first, second], [first.weight, second.weight])
        chosen.weight = first.weight + second.weight
        chosen.backlog_ns = max(first.backlog_ns, second.backlog_ns)
        return chosen
