"""Splits one rank's step into its own work and its waits, so that ranks can be compared."""

from __future__ import annotations

import math

from envprof.analysis import lines
from envprof.analysis.evidence import Evidence
from envprof.analysis.ranks import collectives
from envprof.analysis.rows import ALL_PHASES, mean, median
from envprof.analysis.stacks import Chain, Stacks, added, locations, main_line
from envprof.analysis.steps import count
from envprof.analysis.trace.pace import from_trace, sends_or_receives
from envprof.store import snapshots
from envprof.store.samples import Frame
from envprof.summary.live import Line, Pace

_MIN_STEPS = 8
_ENOUGH_SAMPLES = 3
_LINE_SHARE = 0.05  # of a step
_MAX_LINES = 2  # for each phase
_MAX_CALLS = 4
_MAX_WAITS = 8


def of_process(evidence: Evidence) -> Pace | None:
    process, files = evidence.process, evidence.files
    if (process.world_size or 0) < 2:
        return None
    sampled = _Sampled(evidence)
    if evidence.idle:  # the host waits wherever it next needs a result, so its clocks cannot tell
        pace = from_trace(process, files.numbers) if files.numbers else None
    else:
        pace = _from_clocks(evidence, sampled) if count(evidence.rows) >= _MIN_STEPS else None
    if pace:
        pace.lines = [line for phase in pace.own_us for line in sampled.lines(phase, pace)]
        pace.waits_at = locations(sampled.waits_at())
        pace.point_to_point = sampled.point_to_point or sends_or_receives(process)
    return pace


class _Sampled:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._stacks = evidence.derived(Stacks)
        numbers = {time.stack for time in self._stacks.during(ALL_PHASES)}
        whole = {number: self._stacks.frames(number) for number in numbers}
        self._waiting = {number for number, stack in whole.items() if collectives.collective(stack)}
        self._in_engine = {number for number, stack in whole.items() if collectives.in_engine(stack)}
        self.point_to_point = any(map(collectives.is_point_to_point, whole.values()))

    def samples(self, phase: str) -> int:
        return sum(time.samples for time in self._stacks.during([phase]))

    def waiting_share(self, phase: str, *, or_in_engine: bool = False) -> float:
        """The share of the phase's sampled time that waits for other ranks."""
        chosen = self._waiting | self._in_engine if or_in_engine else self._waiting
        times = self._stacks.during([phase])
        whole_ns = sum(time.time_ns for time in times)
        return sum(time.time_ns for time in times if time.stack in chosen) / whole_ns if whole_ns else 0

    def error(self, phase: str) -> float:
        """The standard error of `waiting_share`. It stays above 0 even if a few samples all agree."""
        share, number = self.waiting_share(phase), self.samples(phase)
        likely = (share * number + 1) / (number + 2)
        return math.sqrt(likely * (1 - likely) / (number + 2)) if share else 0

    def waits_at(self) -> list[Frame]:
        times = [time for time in self._stacks.during(ALL_PHASES) if self._stacks[time.stack].chain]
        balance = added(
            (self._stacks[time.stack].chain[-1], time.time_ns * (1 if time.stack in self._waiting else -1))
            for time in times
        )
        waiting = [line for line in balance if balance[line] > 0]
        return sorted(waiting, key=lambda line: -balance[line])[:_MAX_WAITS]

    def lines(self, phase: str, pace: Pace) -> list[Line]:
        if pace.own_us[phase] < _LINE_SHARE * pace.step_us:
            return []
        found: list[Line] = []
        weights = self._weights(phase)
        whole = sum(weights.values())
        while len(found) < _MAX_LINES and (chain := main_line(weights)):
            below = {other: weight for other, weight in weights.items() if chain[-1] in other}
            weights = {other: weight for other, weight in weights.items() if other not in below}
            time_us = pace.own_us[phase] * sum(below.values()) / whole
            if time_us >= _LINE_SHARE * pace.step_us:
                found.append(
                    Line(chain=locations(chain[-_MAX_CALLS:]), phase=phase, step_us=round(time_us, 3))
                )
        return found

    def _weights(self, phase: str) -> dict[Chain, float]:
        """Uses probes if the phase is steady, because samples miss short stretches of Python."""
        evidence, stacks = self._evidence, self._stacks
        usual_ns = median(evidence.rows, phase)
        if phase in ("data", "other") and usual_ns > mean(evidence.rows, phase) / 2:
            loader = evidence.loader
            if phase == "data" and loader and loader.workers and evidence.probes.workers:
                return dict(lines.from_probes(evidence.probes.workers, ["data"]).every)
            if (found := lines.explain(evidence, [phase], usual_ns)) and found.probed:
                waits = self.waits_at()
                return {chain: ns for chain, ns in found.every.items() if chain[-1] not in waits}
        times = [time for time in stacks.during([phase]) if time.stack not in self._waiting]
        if sum(time.samples for time in times) < _ENOUGH_SAMPLES:
            return {}
        # A line that holds the whole loop, such as a trainer's `fit()`, explains nothing outside the model.
        in_model = phase in ("forward", "backward")
        return added(
            (chain if in_model or not stacks.holds_model(chain) else (), weight)
            for chain, weight in stacks.weights(times).items()
        )


def _from_clocks(evidence: Evidence, sampled: _Sampled) -> Pace:
    phase_us = {phase: mean(evidence.rows, phase) / 1000 for phase in ALL_PHASES}
    step_us = mean(evidence.rows) / 1000
    waiting_us = {phase: time_us * sampled.waiting_share(phase) for phase, time_us in phase_us.items()}
    if (blocked := _blocked_share(evidence)) is not None:
        # Time that is blocked in the user's own code, such as a hook, is not spent waiting for a rank.
        may_wait = sampled.waiting_share("backward", or_in_engine=True) if sampled.samples("backward") else 1
        waiting_us["backward"] = phase_us["backward"] * min(blocked, may_wait)
    return Pace(
        source="clocks",
        steps=count(evidence.rows),
        step_us=round(step_us, 3),
        waiting_us=round(sum(waiting_us.values()), 3),
        waiting_error_us=round(math.hypot(*(us * sampled.error(phase) for phase, us in phase_us.items())), 3),
        on_core_us=round(mean(evidence.rows, "thread_cpu") / 1000, 3),
        queued_us=round((evidence.queued_share or 0) * step_us, 3),
        own_us={phase: round(time_us - waiting_us[phase], 3) for phase, time_us in phase_us.items()},
    )


def _blocked_share(evidence: Evidence) -> float | None:
    saved = evidence.files.snapshot(snapshots.BACKWARD, list[snapshots.BackwardTime]) or []
    flags = set(evidence.rows["flags"].tolist())
    wall_ns = sum(found.wall_ns for found in saved if found.flags in flags)
    return sum(found.blocked_ns for found in saved if found.flags in flags) / wall_ns if wall_ns else None
