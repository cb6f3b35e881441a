"""The whole of a tuning: profile the job, try each fix, and then the winners together."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from envprof.summary.trials import FIX_IDS, Trial, Tuning, Untuned
from envprof.tune import scouting, trials
from envprof.tune.failures import OutOfTime, RunFailed
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import Proposal, Report
from envprof.tune.scouting import Scouted
from envprof.tune.timing import Side, Timer, Timings

# Without --budget, the time allowed is that of this many profiled runs.
_BUDGET_RUNS, _MIN_BUDGET_S = 15, 160.0
_TOGETHER_RUNS = 2.5  # the time kept back for the winners


@dataclass(frozen=True)
class Choices:
    steps: int | None = None
    only: Sequence[str] = ()
    budget_s: float | None = None
    allows_changes: bool = False


def tune(launcher: Launcher, choices: Choices, on_trial: Callable[[Trial], None]) -> Tuning:
    """After Ctrl-C it returns what is known."""
    began_s = time.monotonic()
    if choices.budget_s is not None:
        launcher.deadline_s = began_s + choices.budget_s
    try:
        scouted = scouting.scout(launcher, choices.steps)
    except KeyboardInterrupt:
        return Tuning(interrupted=True)
    if choices.budget_s is None:
        launcher.deadline_s = began_s + max(_MIN_BUDGET_S, _BUDGET_RUNS * scouted.run_s)
    session = _Session(launcher, scouted, choices, on_trial)
    try:
        session.try_all()
        return session.result()
    except KeyboardInterrupt:  # outside any trial
        session.interrupted = True
        return session.result()


class _Session:
    def __init__(
        self, launcher: Launcher, scouted: Scouted, choices: Choices, on_trial: Callable[[Trial], None]
    ) -> None:
        self._launcher, self._scouted, self._choices, self._on_trial = launcher, scouted, choices, on_trial
        self._proposals = {proposal.fix: proposal for proposal in scouted.survey.proposals}
        self._timer = Timer(launcher, scouted)
        self._baselines: list[Report] = [scouted.last]
        self._rows: list[Trial] = []
        self.interrupted = False

    def try_all(self) -> None:
        deadline_s = self._launcher.deadline_s
        for fix in self._chosen():
            if len(self._winners()) > 1:
                self._launcher.deadline_s = deadline_s - _TOGETHER_RUNS * self._scouted.run_s
            if proposal := self._proposals.get(fix):
                self._add(self._try(fix, [proposal]))
            else:
                reason = "the job has nothing that it would change"
                self._add(Trial(fix=fix, fixes=[fix], verdict="not-tried", reason=reason))
        self._launcher.deadline_s = deadline_s
        if len(winners := self._winners()) > 1:
            self._add(self._try("together", winners))

    def result(self) -> Tuning:
        return Tuning(
            baseline=_untuned(self._scouted, self._rows),
            trials=self._rows,
            best=trials.best(self._rows, allows_changes=self._choices.allows_changes),
            allows_changes=self._choices.allows_changes,
            interrupted=self.interrupted,
        )

    def _chosen(self) -> list[str]:
        """The largest predicted gain comes first. Compilation comes last, as it may spend the budget."""
        if self._choices.only:
            return list(dict.fromkeys(self._choices.only))
        promising = [proposal for proposal in self._proposals.values() if proposal.promising]
        promising.sort(key=lambda each: (each.compiles, -(each.predicted or 1), FIX_IDS.index(each.fix)))
        return [proposal.fix for proposal in promising]

    def _winners(self) -> list[Proposal]:
        won = trials.winners(self._rows, allows_changes=self._choices.allows_changes)
        return [self._proposals[trial.fix] for trial in won]

    def _try(self, name: str, proposals: list[Proposal]) -> Trial:
        timings, failed, reason = Timings(Side(proposals)), False, None
        try:
            if not self.interrupted:
                self._timer.measure(name, timings)
        except RunFailed as error:
            failed, reason = True, str(error)
        except OutOfTime:
            reason = "the time budget was spent; raise --budget"
        except KeyboardInterrupt:
            self.interrupted = True
        self._baselines += timings.baseline.warm_ups
        reason = "interrupted" if self.interrupted else reason
        return trials.row(name, timings, self._baselines, failed=failed, reason=reason)

    def _add(self, trial: Trial) -> None:
        self._rows.append(trial)
        if not self.interrupted:
            self._on_trial(trial)


def _untuned(scouted: Scouted, rows: Sequence[Trial]) -> Untuned:
    survey, last = scouted.survey, scouted.last
    timed = sum(row.steps for row in rows)
    total_us = sum((row.baseline_step_us or 0) * row.steps for row in rows)
    step_us = total_us / timed if timed else survey.step_us
    samples = survey.samples_per_step
    return Untuned(
        step_us=round(step_us, 1),
        samples_per_s=round(samples * last.world_size * 1e6 / step_us, 1) if samples and step_us else None,
        startup_us=round(scouted.startup_s * 1e6),
        steps=scouted.steps,
        step_source=survey.step_source,
        ranks=last.world_size,
        device=survey.device,
        compared="loss" if last.losses else "outputs" if last.outputs else None,
    )
