"""Which operators changed between the healthy window and those of `capture` and `capture_slow`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from envprof import units
from envprof.analysis.inputs import Inputs
from envprof.analysis.trace import TraceNumbers, analyse
from envprof.messages import InputError, Message
from envprof.store import live
from envprof.summary.findings import Figure, Finding
from envprof.summary.live import Comparison, OperatorChange
from envprof.summary.run import Process, Window

OUTSIDE = "(outside operators)"
_MOST_ON_DEMAND = 2  # the latest; each costs a read of its trace at exit
_MOST_OPERATORS = 30
_LEAST_CHANGE = 0.005  # of a step
_NAMED = 2
_COLLECTIVES = ("gloo:", "nccl:", "mpi:", "record_param_comms")


class _Step(NamedTuple):
    """The mean of a window's steps."""

    time_us: float
    operators: dict[str, tuple[float, float | None]]  # time and calls


def is_extra(window_name: str) -> bool:
    return window_name.startswith((live.ON_DEMAND, live.SLOW))


def of_process(process: Process, inputs: Inputs) -> list[Comparison]:
    scheduled = {saved.name for saved in inputs.log.windows if saved.kind == "scheduled"}
    whole = [
        window for window in process.windows if window.name in scheduled and window.trace and window.steps
    ]
    extra = [window for window in whole if window.name.startswith(live.SLOW)]
    extra += [window for window in whole if window.name.startswith(live.ON_DEMAND)][-_MOST_ON_DEMAND:]
    # Step 0 is no measure of a healthy step.
    healthy = next((window for window in whole if not is_extra(window.name) and any(window.steps)), None)
    if not extra or healthy is None:
        return []
    try:
        before = _mean_step(healthy, inputs)
        return [_compare(healthy, before, window, _mean_step(window, inputs)) for window in extra]
    except InputError as error:
        process.messages.append(Message("trace-unreadable", f"changes of operators are missing: {error}."))
        return []


def _mean_step(window: Window, inputs: Inputs) -> _Step:
    run = inputs.folder.run.path
    path = run / (window.trace or "")
    if not path.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{run} names a trace outside its folder: {window.trace}")
    numbers: TraceNumbers = analyse([path], only_steps=set(window.steps) - {0})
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
        if abs(after_us - before_us) >= _LEAST_CHANGE * after.time_us:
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
        cause="capture_slow" if window.name.startswith(live.SLOW) else "capture",
        steps=window.steps,
        healthy_window=healthy.name,
        healthy_steps=[step for step in healthy.steps if step],
        step_us=after.time_us,
        healthy_step_us=before.time_us,
        operators=sorted(changes, key=lambda change: -abs(change.change_us))[:_MOST_OPERATORS],
    )


def find(processes: Sequence[Process]) -> list[Finding]:
    """`slow-window`: what `capture_slow` caught, on the rank where it is least the wait for another."""
    caught = [
        (process, found)
        for process in processes
        for found in (process.live.comparisons if process.live else ())
        if found.cause == "capture_slow" and found.step_us > found.healthy_step_us > 0 and _grown(found)
    ]
    if not caught:
        return []
    process, found = max(caught, key=lambda pair: _own_growth_us(pair[1]))
    listed = ", ".join(f"{change.name[:48]} +{units.duration(change.change_us)}" for change in _grown(found))
    message = (
        f"Steps {units.spans(found.steps)} took {found.step_us / found.healthy_step_us:.1f}x as long as "
        f"steps {units.spans(found.healthy_steps)}: {listed}"
    )
    evidence = [Figure("healthy step", found.healthy_step_us, "us"), Figure("slow step", found.step_us, "us")]
    advice = f"capture_slow recorded them as window {found.window}; the report lists the changed operators."
    return [
        Finding(
            id="slow-window",
            severity="warning" if found.step_us >= _factor(process) * found.healthy_step_us else "info",
            message=message,
            advice=advice,
            rank=process.rank,
            evidence=evidence,
            steps=found.steps,
        )
    ]


def _factor(process: Process) -> float:
    factor = (process.options or {}).get("capture_slow")
    return factor if isinstance(factor, int | float) else 1


def _grown(found: Comparison) -> list[OperatorChange]:
    least_us = (found.step_us - found.healthy_step_us) / 10
    return [change for change in found.operators if change.change_us > least_us][:_NAMED]


def _own_growth_us(found: Comparison) -> float:
    waiting_us = sum(change.change_us for change in found.operators if change.name.startswith(_COLLECTIVES))
    return found.step_us - found.healthy_step_us - waiting_us
