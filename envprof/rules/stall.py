"""`stall`: rare long steps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from envprof import units
from envprof.analysis.findings import wording
from envprof.analysis.findings.case import MS, Case
from envprof.analysis.findings.stacks import Chain, Stacks, added, heaviest, main_line
from envprof.analysis.rows import ALL_PHASES, Floats, each, quantile, stretches
from envprof.analysis.steps import count
from envprof.store.samples import StackTime
from envprof.summary.findings import Figure, Finding, Severity

_LEAST_NS = 25 * MS
_LEAST_TOTAL_NS = 150 * MS
_LEAST_SHARE = 0.15
_LONG_RUN_SHARE, _LONG_RUN_TOTAL_NS = 0.05, 10_000 * MS
_BEYOND_NOISE_NS = 200 * MS  # a busy machine rarely holds a thread up for this long
_LONG_NS = 1000 * MS
_WARM_UP_STEPS = 5
_STEPS_PER_STRETCH = 32
_MOST_LISTED = 200
_MOST_FINDINGS = 3
_LINE_MARGIN = 0.1


class SlowSteps:
    """For each of the case's rows: how much longer one of its steps was than those around it, and where."""

    def __init__(self, case: Case) -> None:
        rows = case.rows
        self.excess_ns = _above_usual(case, each(rows, "duration"))
        by_phase = np.stack([_above_usual(case, each(rows, phase)) for phase in ALL_PHASES])
        self.phase = by_phase.argmax(axis=0)
        queued_ns = np.zeros(len(rows))
        if case.machine and case.machine.long_queues:
            queues = dict(case.machine.long_queues)
            listed = np.flatnonzero(np.isin(rows["index"], list(queues)) & (rows["count"] == 1))
            queued_ns[listed] = [queues[step] for step in rows["index"][listed].tolist()]
        own_ns = self.excess_ns - queued_ns - each(rows, "gc")
        self.waiting_ns = own_ns - np.maximum(_above_usual(case, each(rows, "thread_cpu")), 0)
        usual_ns = each(rows, "duration") - self.excess_ns
        # A larger batch or a busy machine slows several phases at once.
        in_one_phase = by_phase.max(axis=0) >= 0.75 * self.excess_ns
        self.stalled = (own_ns >= _LEAST_NS) & (self.excess_ns >= usual_ns) & in_one_phase


def _above_usual(case: Case, values: Floats) -> Floats:
    above = values.copy()
    for part in stretches(case.rows, min(max(count(case.rows) // _STEPS_PER_STRETCH, 1), 16)):
        above[part] -= quantile(case.rows[part], values[part], 0.5)
    return above


@dataclass
class _Group:
    """Stalls with one cause."""

    phase: str
    chain: Chain
    positions: NDArray[np.intp]  # among the case's rows
    located: int  # how many of them were sampled at `chain`
    computing: bool
    on_line: float = 0  # the share of their sampled time that is at `chain`


def find(case: Case, stacks: Stacks, slow: SlowSteps) -> list[Finding]:
    found = [
        finding for group in _groups(case, stacks, slow) if (finding := _judge(case, stacks, slow, group))
    ]
    return sorted(found, key=lambda finding: -(finding.share or 0))[:_MOST_FINDINGS]


def _groups(case: Case, stacks: Stacks, slow: SlowSteps) -> Iterator[_Group]:
    sampled = {step.step: step.times for step in stacks.samples.slow_steps}
    for number, phase in enumerate(ALL_PHASES):
        positions = np.flatnonzero(slow.stalled & (slow.phase == number))
        by_cause: dict[Chain, dict[int, list[StackTime]]] = defaultdict(dict)
        for position in positions[np.isin(case.rows["index"][positions], list(sampled))].tolist():
            if times := [time for time in sampled[int(case.rows["index"][position])] if time.phase == phase]:
                cause = heaviest(added((stacks.origin(time.stack), time.time_ns) for time in times))
                by_cause[cause][position] = times
        unplaced = np.setdiff1d(positions, [position for found in by_cause.values() for position in found])
        for found in sorted(by_cause.values(), key=lambda found: -slow.excess_ns[list(found)].sum()):
            # A short stall can fall between two samples, and only the longest keep theirs.
            alike = slow.excess_ns[unplaced] >= np.median(slow.excess_ns[list(found)]) / 2
            joined, unplaced = np.sort(np.r_[list(found), unplaced[alike]]), unplaced[~alike]
            times = [time for times in found.values() for time in times]
            computing_ns = sum(time.time_ns for time in times if stacks[time.stack].computing)
            computing = 2 * computing_ns > sum(time.time_ns for time in times)
            weights = stacks.weights(times)
            chain = main_line(weights)
            on_line_ns = sum(time_ns for below, time_ns in weights.items() if chain and chain[-1] in below)
            yield _Group(phase, chain, joined, len(found), computing, on_line_ns / sum(weights.values()))
        if len(unplaced):
            yield _Group(phase, (), unplaced, located=0, computing=True)


def _judge(case: Case, stacks: Stacks, slow: SlowSteps, group: _Group) -> Finding | None:
    rows, excess_ns = case.rows[group.positions], slow.excess_ns[group.positions]
    in_group_ns = np.zeros(len(case.rows))
    in_group_ns[group.positions] = excess_ns
    lost_ns = case.lost_in_each_ns(case.rows, in_group_ns, [group.phase])[group.positions]
    times, total_ns = count(rows), float(lost_ns @ rows["count"])
    each_ns, share = quantile(rows, excess_ns, 0.5), case.share(total_ns)
    costly = share >= _LEAST_SHARE or (share >= _LONG_RUN_SHARE and total_ns >= _LONG_RUN_TOTAL_NS)
    if not costly or total_ns < _LEAST_TOTAL_NS:
        return None
    period = _period(rows["index"][rows["count"] == 1])
    blocked = quantile(rows, slow.waiting_ns[group.positions], 0.5) >= each_ns / 2
    if group.phase in ("data", "other"):
        credible = bool(period) or each_ns >= _BEYOND_NOISE_NS
        credible |= group.located >= 3 and (blocked or not case.may_be_busy)
    else:
        credible = not group.computing and group.located >= 2 and (bool(period) or blocked)
    if not credible or (times == 1 and (each_ns < _LONG_NS or rows["index"][0] < _WARM_UP_STEPS)):
        return None

    loader = case.loader if group.phase == "data" else None
    at_epoch = group.phase == "data" and case.begins_epoch[group.positions].mean() > 0.5
    if loader and loader.workers and not at_epoch and period in (None, *range(2, 2 * loader.workers + 1)):
        return None  # workers that cannot keep up deliver in bursts: that is `input-bound`
    in_library = group.phase in ("data", "other") and stacks.holds_model(group.chain)
    advice = "Move this work off the training thread, or do it less often"
    severity: Severity | None = "info" if in_library and each_ns < _LONG_NS else None
    when = f"{'in' if group.phase == 'data' else 'after'} {wording.every(period)}" if period else "each"
    if at_epoch:
        when, advice = "at the start of an epoch", "Use longer epochs, or prepare the next one ahead"
        if loader and loader.workers:
            severity = "info" if each_ns < _LONG_NS else None
            if not loader.persistent_workers:
                advice = "Set persistent_workers=True, so that the workers are not started again"
    elif group.phase == "data":
        advice = "Some batches are slow to load; cache them, or prefetch with DataLoader workers"
    elif in_library:
        advice = "The time is in a library's own loop; have it save and log less often"
    # Samples can explain as much of a stall by a wait for the device, and then they show no cause.
    may_be_wait = case.idle is not None and group.on_line < 1 + _LINE_MARGIN - total_ns / (
        excess_ns @ rows["count"]
    )
    each_ns = quantile(rows, lost_ns, 0.5)
    what = f"{wording.duration(each_ns)} {when} ({units.counted(times, 'time')})"
    if times == 1:
        what = f"{wording.duration(each_ns)} in step {int(rows['index'][0]):,}"
    subject = "Stalls" if times > 1 else "A stall"
    evidence = [Figure("stalls", times, "count"), wording.time_figure("each", each_ns)]
    evidence += [
        wording.time_figure("in all", total_ns),
        *[Figure("period in steps", period or 0, "count")] * bool(period),
    ]
    finding = wording.finding(
        "stall",
        f"{subject} {wording.takes(case, share, plural=times > 1)}: {what}",
        wording.with_gain(case, advice, share),
        share,
        evidence,
        chain=() if in_library or may_be_wait else group.chain,
        severity=severity,
    )
    longest = np.argsort(-np.where(rows["count"] == 1, excess_ns, 0))[:_MOST_LISTED]
    finding.steps = sorted(rows["index"][longest][rows["count"][longest] == 1].tolist())
    return finding


def _period(indexes: NDArray[np.int64]) -> int | None:
    """Some stalls are missing, such as those in recorded steps, so gaps may be multiples of the period."""
    gaps = np.diff(np.sort(indexes))
    if len(gaps) < 2:
        return None
    counts = Counter(gaps.tolist())
    period = min(counts, key=lambda gap: (-counts[gap], gap))
    regular = period > 1 and counts[period] >= 2 and np.mean(gaps % period == 0) >= 0.75
    return int(period) if regular else None
