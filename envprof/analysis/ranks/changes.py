"""Which operators changed between the healthy window and those of `capture` and `capture_slow`."""

from __future__ import annotations

from typing import NamedTuple

from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.trace.numbers import analyse
from envprof.messages import InputError, Message
from envprof.store import requests
from envprof.summary.live import Comparison, OperatorChange
from envprof.summary.run import Process, Window

OUTSIDE = "(outside operators)"
_MAX_ON_DEMAND = 2  # the latest; each costs a read of its trace at exit
_MAX_OPERATORS = 30
_MIN_CHANGE = 0.005  # of a step


class _Step(NamedTuple):
    """The mean of a window's steps."""

    time_us: float
    operators: dict[str, tuple[float, float | None]]  # time and calls


def is_extra(window_name: str) -> bool:
    return window_name.startswith((requests.ON_DEMAND, requests.SLOW))


def of_process(process: Process, files: ProcessFiles) -> list[Comparison]:
    scheduled = {saved.name for saved in files.log.windows if saved.kind == "scheduled"}
    whole = [each for each in process.windows if each.name in scheduled and each.trace and each.steps]
    extra = [window for window in whole if window.name.startswith(requests.SLOW)]
    extra += [window for window in whole if window.name.startswith(requests.ON_DEMAND)][-_MAX_ON_DEMAND:]
    # Step 0 is no measure of a healthy step.
    healthy = next((window for window in whole if not is_extra(window.name) and any(window.steps)), None)
    if not extra or healthy is None:
        return []
    try:
        before = _mean_step(healthy, files)
        return [_compare(healthy, before, window, _mean_step(window, files)) for window in extra]
    except InputError as error:
        process.messages.append(Message("trace-unreadable", f"changes of operators are missing: {error}."))
        return []


def _mean_step(window: Window, files: ProcessFiles) -> _Step:
    run = files.folder.run.path
    path = run / (window.trace or "")
    if not path.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{run} names a trace outside its folder: {window.trace}")
    numbers = analyse([path], only_steps=set(window.steps) - {0})
    steps, step_us = numbers.steps.count, numbers.steps.mean_us
    if not steps or step_us is None:
        raise InputError(f"{path} holds no whole step")
    operators: dict[str, tuple[float, float | None]] = {}
    inside_us = 0.0
    for found in numbers.operators:
        time_us = ((found.self_device_us or 0) if numbers.devices else found.self_cpu_us) / steps
        operators[found.name] = (time_us, found.calls / steps)
        # gloo's run on its own threads, while the step goes on or waits outside any operator.
        inside_us += 0 if found.name.startswith("gloo:") else time_us
    operators[OUTSIDE] = (max(step_us - inside_us, 0), None)
    return _Step(step_us, operators)


def _compare(healthy: Window, before: _Step, window: Window, after: _Step) -> Comparison:
    changes = []
    for name in {**before.operators, **after.operators}:
        before_us, calls_before = before.operators.get(name, (0, 0))
        after_us, calls_after = after.operators.get(name, (0, 0))
        if abs(after_us - before_us) >= _MIN_CHANGE * after.time_us:
            changes.append(
                OperatorChange(
                    name=name,
                    before_us=round(float(before_us), 3),
                    after_us=round(float(after_us), 3),
                    change_us=round(float(after_us - before_us), 3),
                    calls_before=None if calls_before is None else round(float(calls_before), 2),
                    calls_after=None if calls_after is None else round(float(calls_after), 2),
                )
            )
    return Comparison(
        window=window.name,
        cause="capture_slow" if window.name.startswith(requests.SLOW) else "capture",
        steps=window.steps,
        healthy_window=healthy.name,
        healthy_steps=[step for step in healthy.steps if step],
        step_us=after.time_us,
        healthy_step_us=before.time_us,
        operators=sorted(changes, key=lambda change: -abs(change.change_us))[:_MAX_OPERATORS],
    )
