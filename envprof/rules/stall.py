"""`stall`: rare long steps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from envprof import units
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import ALL_PHASES, quantile
from envprof.analysis.slow_steps import SlowSteps
from envprof.analysis.stacks import Chain, Stacks, added, heaviest, main_line
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.store.samples import StackTime
from envprof.summary.findings import Figure, Finding, Severity

_MIN_TOTAL_NS = 150 * MS
_MIN_SHARE = 0.15
_LONG_RUN_SHARE, _LONG_RUN_TOTAL_NS = 0.05, 10_000 * MS
_BEYOND_NOISE_NS = 200 * MS  # a busy machine rarely holds a thread up for this long
_LONG_NS = 1000 * MS
_WARM_UP_STEPS = 5
_MAX_LISTED = 200
_MAX_FINDINGS = 3
_LINE_MARGIN = 0.1


@dataclass
class _Group:
    """Stalls with one cause."""

    phase: str
    chain: Chain
    positions: NDArray[np.intp]  # among the evidence's rows
    located: int  # how many of them were sampled at `chain`
    computing: bool
    on_line: float = 0  # the share of their sampled time that is at `chain`


@rule("stall", needs={"steps"}, host_time=True, peer_wait="host", per_segment=True)
def find(evidence: Evidence) -> list[Finding]:
    stacks, slow = evidence.derived(Stacks), evidence.derived(SlowSteps)
    found = (_judge(evidence, stacks, slow, group) for group in _groups(evidence, stacks, slow))
    return sorted(filter(None, found), key=lambda finding: -(finding.share or 0))[:_MAX_FINDINGS]


def _groups(evidence: Evidence, stacks: Stacks, slow: SlowSteps) -> Iterator[_Group]:
    sampled = {step.step: step.times for step in stacks.samples.slow_steps}
    for number, phase in enumerate(ALL_PHASES):
        positions = np.flatnonzero(slow.stalled & (slow.phase == number))
        by_cause: dict[Chain, dict[int, list[StackTime]]] = defaultdict(dict)
        for position in positions[np.isin(evidence.rows["index"][positions], list(sampled))].tolist():
            step = int(evidence.rows["index"][position])
            if times := [time for time in sampled[step] if time.phase == phase]:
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


def _judge(evidence: Evidence, stacks: Stacks, slow: SlowSteps, group: _Group) -> Finding | None:
    rows, excess_ns = evidence.rows[group.positions], slow.excess_ns[group.positions]
    in_group_ns = np.zeros(len(evidence.rows))
    in_group_ns[group.positions] = excess_ns
    lost_ns = evidence.lost_in_each_ns(evidence.rows, in_group_ns, [group.phase])[group.positions]
    times, total_ns = count(rows), float(lost_ns @ rows["count"])
    each_ns, share = quantile(rows, excess_ns, 0.5), evidence.share(total_ns)
    costly = share >= _MIN_SHARE or (share >= _LONG_RUN_SHARE and total_ns >= _LONG_RUN_TOTAL_NS)
    if not costly or total_ns < _MIN_TOTAL_NS:
        return None
    period = _period(rows["index"][rows["count"] == 1])
    blocked = quantile(rows, slow.waiting_ns[group.positions], 0.5) >= each_ns / 2
    if group.phase in ("data", "other"):
        credible = bool(period) or each_ns >= _BEYOND_NOISE_NS
        credible |= group.located >= 3 and (blocked or not evidence.may_be_busy)
    else:
        credible = not group.computing and group.located >= 2 and (bool(period) or blocked)
    if not credible or (times == 1 and (each_ns < _LONG_NS or rows["index"][0] < _WARM_UP_STEPS)):
        return None

    loader = evidence.loader if group.phase == "data" else None
    at_epoch = group.phase == "data" and evidence.begins_epoch[group.positions].mean() > 0.5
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
    lost_part = total_ns / (excess_ns @ rows["count"])
    may_be_wait = evidence.idle is not None and group.on_line < 1 + _LINE_MARGIN - lost_part
    each_ns = quantile(rows, lost_ns, 0.5)
    what = f"{wording.duration(each_ns)} {when} ({units.counted(times, 'time')})"
    if times == 1:
        what = f"{wording.duration(each_ns)} in step {int(rows['index'][0]):,}"
    subject = "Stalls" if times > 1 else "A stall"
    figures = [Figure("stalls", times, "count"), wording.time_figure("each", each_ns)]
    figures.append(wording.time_figure("in all", total_ns))
    if period:
        figures.append(Figure("period in steps", period, "count"))
    finding = wording.finding(
        "stall",
        f"{subject} {wording.takes(evidence, share, plural=times > 1)}: {what}",
        wording.with_gain(evidence, advice, share),
        share,
        figures,
        chain=() if in_library or may_be_wait else group.chain,
        severity=severity,
        subject=f"step {int(rows['index'][0])}" if times == 1 else None,
    )
    longest = np.argsort(-np.where(rows["count"] == 1, excess_ns, 0))[:_MAX_LISTED]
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
