"""The first run: profiles the job, and finds how many steps it can make before it ends or saves."""

from __future__ import annotations

import time
from dataclasses import dataclass

from envprof import units
from envprof.messages import InputError
from envprof.tune import run
from envprof.tune.failures import OutOfTime, RunEnded, RunFailed
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import MIN_STEPS, Order, Plan, Report, Survey

# Without --steps, it makes the usual number, then goes on while the steps have taken little time.
_USUAL_STEPS, _MOST_STEPS = 30, 200
_ENOUGH_S, _LONG_S = 3.0, 60.0
_PATIENCE_S = 900.0


@dataclass(frozen=True)
class Scouted:
    survey: Survey
    last: Report  # its `step` is as far as any other run goes
    steps: int  # that can be timed
    startup_s: float
    run_s: float  # the whole run


class _TooFar(Exception):
    """The job has ended, or begun to save, after this many steps."""

    def __init__(self, steps: int) -> None:
        self.steps = steps


def scout(launcher: Launcher, steps: int | None) -> Scouted:
    try:
        try:
            return _profile(launcher, steps)
        except _TooFar as first:
            if first.steps < MIN_STEPS:
                raise
            return _profile(launcher, first.steps)
    except _TooFar as error:
        if error.steps >= MIN_STEPS:
            raise InputError(
                "the command makes fewer steps each time it runs, so it cannot be timed"
            ) from None
        if error.steps:
            made = units.counted(error.steps, "step")
            raise InputError(f"the command made only {made}; tune needs {MIN_STEPS} or more") from None
        raise InputError(
            "the command made no steps: no optimizer stepped and no model was called "
            "(if one was, run envprof doctor with the job's Python)"
        ) from None
    except RunFailed as error:
        raise InputError(f"without any fix, the command {error}") from None
    except OutOfTime:
        raise InputError(
            "the time budget was spent before the job had been profiled; raise --budget"
        ) from None


def _profile(launcher: Launcher, steps: int | None) -> Scouted:
    launcher.show("profiling: starting the job")
    began_s, made = time.monotonic(), 0
    with run.started(launcher, Plan(profiles=True)) as job:
        try:
            report = job.await_reports(_PATIENCE_S)
            startup_s, stepped_s = time.monotonic() - began_s, 0.0
            first = report  # beside an idle optimizer, the first 100 model calls become steps all at once
            while not report.is_saving and not _is_enough(
                made := report.step - first.step + 1, stepped_s, steps
            ):
                launcher.show(f"profiling: step {made}")
                job.order(Order())
                report = job.await_reports(_PATIENCE_S)
                stepped_s += report.elapsed_s - report.compile_s
                if report.numbering != first.numbering:  # the steps so far were calls before the training
                    first, stepped_s = report, 0
        except RunEnded:
            raise _TooFar(made) from None
        if report.is_saving:
            raise _TooFar(made)
        job.order(Order(surveys=True))
        survey = job.await_reports(_PATIENCE_S).survey
        assert survey
    return Scouted(survey, report, made, startup_s, time.monotonic() - began_s)


def _is_enough(made: int, stepped_s: float, steps: int | None) -> bool:
    if steps is not None:
        return made >= steps
    return made >= (
        MIN_STEPS if stepped_s > _LONG_S else _USUAL_STEPS if stepped_s > _ENOUGH_S else _MOST_STEPS
    )
