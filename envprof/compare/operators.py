"""Operators that are new, gone, called more or less often, or slower."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from envprof.summary.comparison import OperatorChange, OperatorKind
from envprof.summary.run import Process

_OTHER_COUNT = 1.02  # a trace's edges can cut off a few calls
# A window holds only a few steps, so only a large change in an operator's time means anything.
_OTHER_TIME = 1.3
_MIN_SHARE = 0.02


class Use(NamedTuple):
    calls: float
    time_us: float
    flops: float | None


Uses = dict[str, Use]
_UNUSED = Use(0, 0, None)


def recorded_steps(process: Process) -> int:
    return sum(len(window.steps) for window in process.windows if window.in_tables)


def uses(processes: Sequence[Process]) -> Uses | None:
    """Each operator's median over the runs, for one step if steps were recorded."""
    each = [found for process in processes if (found := _uses(process))]
    medians = {}
    for name in dict.fromkeys(name for found in each for name in found):
        calls, times_us, flops = zip(*(found.get(name, _UNUSED) for found in each), strict=True)
        median_flops = statistics.median(count or 0 for count in flops) or None
        medians[name] = Use(statistics.median(calls), statistics.median(times_us), median_flops)
    return {name: use for name, use in medians.items() if use.calls} or None


def _uses(process: Process) -> Uses:
    steps, found = recorded_steps(process) or 1, {}
    for operator in process.operators or ():
        if operator.kind == "operator":
            time_us = (operator.self_device_us or 0) if process.devices else operator.self_cpu_us
            flops = operator.flops / steps if operator.flops else None
            found[operator.name] = Use(operator.calls / steps, time_us / steps, flops)
    for device in () if found else process.devices or ():
        for kernel in device.kernels or ():
            calls, time_us, _ = found.get(kernel.name, _UNUSED)
            found[kernel.name] = Use(calls + kernel.calls / steps, time_us + kernel.total_us / steps, None)
    return found


def changes(base: Uses, new: Uses, *, noise_us: float) -> list[OperatorChange]:
    """Lists the largest change first. Times are relative to other operators', so machine speed cancels out.

    `noise_us` is what other programs may have added to an operator's time.
    """
    both = [name for name in base if name in new and base[name].time_us > 0 and new[name].time_us > 0]
    ratios = {
        name: new[name].time_us * base[name].calls / base[name].time_us / new[name].calls for name in both
    }
    usual = statistics.median(ratios.values()) if ratios else 1
    least_us = max(_MIN_SHARE * sum(use.time_us for use in base.values()), noise_us)
    found = []
    for name in base | new:
        before, after = base.get(name, _UNUSED), new.get(name, _UNUSED)
        kind = _by_work(before, after)
        if not kind and abs(after.time_us / usual - before.time_us) > least_us:
            kind = _direction(before.time_us * usual, after.time_us, _OTHER_TIME, "slower", "faster")
        if kind:
            change = OperatorChange(
                name=name,
                kind=kind,
                base_calls=round(before.calls, 2),
                new_calls=round(after.calls, 2),
                base_us=round(before.time_us, 2),
                new_us=round(after.time_us, 2),
                base_flops=before.flops,
                new_flops=after.flops,
            )
            found.append(change)
    return sorted(found, key=lambda change: -abs(change.new_us / usual - change.base_us))


def matter(found: Sequence[OperatorChange], base: Uses) -> bool:
    """Whether these changes in the operators' work are enough to show in the step's time."""
    calls = time_us = 0.0
    for change in found:
        calls += abs(change.new_calls - change.base_calls)
        work = (change.base_flops, change.new_flops) if "flops" in change.kind else ()
        less, more = sorted(filter(None, work)) or sorted((change.base_calls, change.new_calls))
        time_us += max(change.base_us, change.new_us) * (1 - less / more if more else 0)
    all_calls, all_us = sum(use.calls for use in base.values()), sum(use.time_us for use in base.values())
    return calls > _MIN_SHARE * all_calls or time_us > _MIN_SHARE * all_us


def _by_work(before: Use, after: Use) -> OperatorKind | None:
    if not before.calls or not after.calls:
        return "new" if after.calls else "gone"
    kind = _direction(before.calls, after.calls, _OTHER_COUNT, "more-calls", "fewer-calls")
    if not kind and before.flops and after.flops:
        return _direction(before.flops, after.flops, _OTHER_COUNT, "more-flops", "fewer-flops")
    return kind


def _direction(
    before: float, after: float, factor: float, up: OperatorKind, down: OperatorKind
) -> OperatorKind | None:
    return up if after > before * factor else down if before > after * factor else None
