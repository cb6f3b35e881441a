"""Times the job with and without some fixes.

A machine's speed changes within seconds, so two processes are kept alive and take short turns at the same
steps, while the other is stopped. Where two copies cannot live at once, whole runs take turns instead.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from envprof.messages import Message, warn
from envprof.tune import run, speedup
from envprof.tune.failures import RunFailed
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import COMPARED_STEPS, Order, Plan, Proposal, Report
from envprof.tune.run import Run
from envprof.tune.scouting import Scouted
from envprof.tune.speedup import Turn

_FEWEST_TURNS, _MOST_TURNS, _TURN_S = 5, 10, 0.1
_MOST_PAIRS, _MOST_PAIRS_APART = 3, 6
_MIN_PATIENCE_S = 15.0
_PATIENCE = 5  # times what the whole profiled run took
_SHORTEST_S = 1e-6


@dataclass
class Side:
    """What the runs of one side have shown."""

    fixes: Sequence[Proposal] = ()
    warm_ups: list[Report] = field(default_factory=list)  # one for each run
    late_compile_s: float = 0  # in the first run's timed steps
    peak_bytes: int | None = None

    @property
    def compiles(self) -> bool:
        return any(fix.compiles for fix in self.fixes)


@dataclass
class Timings:
    """It is filled as the steps are made, so it holds what is known if they are cut short."""

    fixed: Side
    baseline: Side = field(default_factory=Side)
    pairs: list[list[Turn]] = field(default_factory=list)


class _CannotShare(Exception):
    """The text says why two copies cannot live at once."""


class Timer:
    def __init__(self, launcher: Launcher, scouted: Scouted) -> None:
        self._launcher, self._scouted = launcher, scouted
        self._last_step = scouted.last.step
        self._warm_up_steps = self._last_step - scouted.steps + min(COMPARED_STEPS, scouted.steps // 3)
        self._is_apart = False

    def measure(self, name: str, timings: Timings) -> None:
        """Adds pairs of processes until the answer is settled. May raise RunFailed and OutOfTime."""
        while len(timings.pairs) < (_MOST_PAIRS_APART if self._is_apart else _MOST_PAIRS):
            began_s, label = time.monotonic(), f"{name}, run {len(timings.pairs) + 1}"
            try:
                (self._time_apart if self._is_apart else self._time_in_turns)(label, timings)
            except _CannotShare as reason:
                self._is_apart = True
                text = f"{reason}, so runs follow one another. That takes longer and gives wider intervals."
                warn(Message("tune-one-at-a-time", text))
                continue
            found, now_s = speedup.estimate(timings.pairs), time.monotonic()
            has_time = now_s + (now_s - began_s) < self._launcher.deadline_s
            if found and (found.is_settled(len(timings.pairs)) or not has_time):
                return

    def _time_in_turns(self, label: str, timings: Timings) -> None:
        with contextlib.ExitStack() as stack:
            # The fix starts alone. If the baseline then fails, the cause is that there are two.
            fixed = self._warm_up(stack, label, timings.fixed)
            if not fixed.has_room_for_another():
                raise _CannotShare("two copies of the job do not fit in memory")
            try:
                baseline = self._warm_up(stack, label, timings.baseline)
            except RunFailed as error:
                raise _CannotShare(
                    f"a second copy of the job cannot run beside the first ({error})"
                ) from None
            turns: list[Turn] = []
            timings.pairs.append(turns)
            latest, first = baseline, self._warm_up_steps
            while first < self._last_step:
                self._launcher.show(f"{label}: step {first} of {self._last_step}")
                last = self._end_of_turn(first, turns)
                times_s = {}
                # Each side goes first equally often, so a steady drift favours neither.
                sides = [(baseline, timings.baseline), (fixed, timings.fixed)]
                for job, side in reversed(sides) if len(turns) % 2 else sides:
                    # Cores can differ in speed, so each turn begins where the last one ended.
                    cores = [report.core for report in latest.reports]
                    times_s[job], latest = self._turn(job, side, last, cores), job
                turns.append(Turn(last - first, times_s[baseline], times_s[fixed]))
                first = last
                if (found := speedup.estimate(timings.pairs)) and found.is_lost:
                    break
            timings.baseline.peak_bytes, timings.fixed.peak_bytes = baseline.peak_bytes(), fixed.peak_bytes()

    def _time_apart(self, label: str, timings: Timings) -> None:
        times_s = {}
        sides = [timings.fixed, timings.baseline]
        for side in reversed(sides) if len(timings.pairs) % 2 else sides:
            with contextlib.ExitStack() as stack:
                job = self._warm_up(stack, label, side)
                self._launcher.show(f"{label}: timing {'the fix' if side.fixes else 'the baseline'}")
                times_s[side is timings.fixed] = self._turn(job, side, self._last_step, ())
                side.peak_bytes = job.peak_bytes()
        timings.pairs.append([Turn(self._last_step - self._warm_up_steps, times_s[False], times_s[True])])

    def _warm_up(self, stack: contextlib.ExitStack, label: str, side: Side) -> Run:
        self._launcher.show(f"{label}: starting {'with the fix' if side.fixes else 'the baseline'}")
        plan = Plan(
            settings={proposal.fix: proposal.setting for proposal in side.fixes},
            warm_up_steps=self._warm_up_steps,
            numbering=self._scouted.last.numbering,
        )
        job = stack.enter_context(run.started(self._launcher, plan))
        side.warm_ups.append(self._await(job, side))
        return job

    def _turn(self, job: Run, side: Side, until_step: int, cores: Sequence[int | None]) -> float:
        job.order(Order(until_step=until_step), cores)
        self._await(job, side)
        slowest = max(job.reports, key=lambda report: report.elapsed_s)
        compile_s = max(report.compile_s for report in job.reports)
        side.late_compile_s += compile_s * (len(side.warm_ups) == 1)
        return max(slowest.elapsed_s - compile_s, _SHORTEST_S)

    def _await(self, job: Run, side: Side) -> Report:
        # Only the budget limits compilation, which can take many times as long as anything else.
        patience_s = math.inf if side.compiles else max(_MIN_PATIENCE_S, _PATIENCE * self._scouted.run_s)
        report = job.await_reports(patience_s)
        job.pause()
        return report

    def _end_of_turn(self, first: int, turns: Sequence[Turn]) -> int:
        """A turn begins with cold caches, so quick steps get fewer and longer turns."""
        timed = self._last_step - self._warm_up_steps
        steps = math.ceil(timed / _MOST_TURNS)
        if turns:
            step_s = min(turns[-1].baseline_s, turns[-1].fixed_s) / turns[-1].steps
            steps = max(steps, min(math.ceil(_TURN_S / step_s), timed // _FEWEST_TURNS))
        return first + steps if first + 1.5 * steps <= self._last_step else self._last_step
