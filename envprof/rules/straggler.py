"""`straggler`: the ranks wait for one of them.

Ranks that meet in collectives all have the same step time. The slow one is the one that does not wait, and
only durations are compared, so the hosts' clocks need not agree.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

from envprof import units
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import added
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding, Location
from envprof.summary.live import Line, Pace
from envprof.summary.run import Process

_MIN_SHARE = 0.1  # of a step
_MIN_US = 2_000
_MIN_TOTAL_US = 150_000
# How much more work it must have than its peers. Two cores of a shared machine can differ by a third.
_MIN_EXCESS, _MIN_EXCESS_ON_ONE_HOST, _MIN_EXCESS_IF_BUSY = 0.15, 0.45, 0.6
_ERRORS = 2.5
_BUSY_SHARE = 0.1
_MIN_TRACE_SHARE = 0.15
_SURE_TRACE_STEPS, _SURE_HOST_STEPS = 3, 10
_AS_SLOW = 0.75
_PHASE_WORDS = {"data": "loading data", "other": "outside the model", "optimizer": "in the optimizer"}


class _Rank(NamedTuple):
    number: int
    process: Process
    pace: Pace


# While one rank holds up the rest, what the rest do matters less, so it leads the findings of its severity.
@rule("straggler", needs={"ranks"}, order=-1)
def find(evidence: Evidence) -> list[Finding]:
    ranks = [_Rank(number, p, p.live.pace) for number, p in evidence.ranks.items() if p.live and p.live.pace]
    # The stages of a pipeline do different work, and wait for each other by design.
    if len(ranks) < 2 or any(rank.pace.point_to_point for rank in ranks):
        return []
    if len({rank.pace.source for rank in ranks}) > 1:
        return []
    found = _by_clocks(ranks) if ranks[0].pace.source == "clocks" else _by_traces(ranks)
    return [found] if found else []


def _typical(ranks: Iterable[_Rank], value: Callable[[Pace], float]) -> float:
    return statistics.median(value(rank.pace) for rank in ranks)


def _split(ranks: list[_Rank], slowness: Callable[[Pace], float]) -> tuple[list[_Rank], list[_Rank]]:
    """The slowest rank with those nearly as slow, and the rest."""
    ordered = sorted(ranks, key=lambda rank: -slowness(rank.pace))
    usual = statistics.median_low(slowness(rank.pace) for rank in ordered[1:])
    least = usual + _AS_SLOW * (slowness(ordered[0].pace) - usual)
    number = max(sum(slowness(rank.pace) > least for rank in ordered), 1)
    return ordered[:number], ordered[number:]


def _work_us(pace: Pace) -> float:
    """Some of the queueing lies inside the waits, but time on a core never does, unless the wait spins."""
    rest_us = pace.step_us - pace.waiting_us
    return max(rest_us - pace.queued_us, min(pace.on_core_us, rest_us))


def _by_clocks(ranks: list[_Rank]) -> Finding | None:
    slow, peers = _split(ranks, _work_us)
    pace, steps, usual_us = slow[0].pace, slow[0].process.steps, _typical(peers, _work_us)
    excess_us, wait_us = _work_us(pace) - usual_us, _wait_us(slow, peers)
    phase, in_phase_us = _phase(slow[0], peers)
    # A single long step is a stall or an accident, and says nothing about the rank.
    sure_us = excess_us - ((steps.max_us or 0) - (steps.median_us or 0)) / pace.steps
    sure_us -= _ERRORS * math.hypot(pace.waiting_error_us, _typical(peers, lambda p: p.waiting_error_us))
    least = _MIN_EXCESS
    if max(pace.queued_us, _typical(peers, lambda p: p.queued_us)) > _BUSY_SHARE * pace.step_us:
        least = _MIN_EXCESS_IF_BUSY
    elif phase in ("forward", "backward") and {peer.process.host for peer in peers} == {slow[0].process.host}:
        least = _MIN_EXCESS_ON_ONE_HOST
    if sure_us < least * usual_us or not _costs(sure_us, pace) or wait_us < excess_us / 2:
        return _starved(ranks)
    if in_phase_us >= 0.7 * excess_us:
        return _in_phase(slow, peers, min(wait_us, max(excess_us, in_phase_us)), phase, in_phase_us)
    cause = f"its step has {units.duration(excess_us)} more work, spread over the phases"
    remedy = "Check its machine, and whether its batches are larger"
    return _finding(slow, peers, min(wait_us, excess_us), cause, remedy)


def _starved(ranks: list[_Rank]) -> Finding | None:
    """One host is short of cores and the others are not. On one busy host, who waits is mere chance."""
    slow, peers = _split(ranks, lambda pace: pace.queued_us)
    pace, wait_us = slow[0].pace, _wait_us(slow, peers)
    elsewhere = [peer for peer in peers if peer.process.host != slow[0].process.host]
    if not elsewhere or _typical(elsewhere, lambda p: p.queued_us) > pace.queued_us / 4:
        return None
    wait_us = min(wait_us, pace.queued_us)
    if pace.queued_us < 2 * _BUSY_SHARE * pace.step_us or not _costs(wait_us, pace):
        return None
    cause = f"it waits {units.duration(pace.queued_us)} a step for a core"
    return _finding(slow, peers, wait_us, cause, f"See what else runs on {slow[0].process.host}")


def _costs(time_us: float, pace: Pace) -> bool:
    least_us = max(_MIN_SHARE * pace.step_us, _MIN_US, _MIN_TOTAL_US / max(pace.steps, 1))
    return time_us >= least_us


def _by_traces(ranks: list[_Rank]) -> Finding | None:
    slow, peers = _split(ranks, lambda pace: -pace.waiting_us)
    pace, wait_us, step_us = slow[0].pace, _wait_us(slow, peers), _typical(peers, lambda p: p.step_us)
    # The time that even the last rank spends in a collective is the transfer, and it varies.
    if wait_us < max(_MIN_TRACE_SHARE * step_us, _MIN_US, pace.waiting_us / 2):
        return None
    phase, in_phase_us = _phase(slow[0], peers)
    kernels_us = _kernels_us(slow[0]) - statistics.median(map(_kernels_us, peers))
    # A trace cannot show that the host was busy, and in a few steps that makes a straggler of any rank.
    doubled = 2 * wait_us >= pace.step_us - pace.waiting_us
    in_data = phase == "data" and in_phase_us >= wait_us / 2
    if not slow[0].process.devices and pace.steps < _SURE_HOST_STEPS and not (doubled or in_data):
        return None
    if kernels_us >= wait_us / 2:
        cause = f"its kernels take {units.duration(kernels_us)} longer"
        remedy = "Check its device's clock and temperature, and whether its batches are larger"
        found = _finding(slow, peers, wait_us, cause, remedy)
    elif in_phase_us >= wait_us / 2:
        found = _in_phase(slow, peers, wait_us, phase, in_phase_us)
    else:
        late = step_us - pace.step_us >= wait_us / 2
        cause = "it began the traced steps last" if late else "it reaches the collectives last"
        remedy = "No phase of its trace is longer, so look at what it does between steps"
        found = _finding(slow, peers, wait_us, cause, remedy)
    if pace.steps < _SURE_TRACE_STEPS:
        seen = units.counted(pace.steps, "step") if pace.steps else "a trace without steps"
        found.advice += f" This rests on {seen}; record more to be sure."
    return found


def _kernels_us(rank: _Rank) -> float:
    busiest_us = max((device.compute_us for device in rank.process.devices or ()), default=0)
    return busiest_us / (rank.pace.steps or 1)


def _wait_us(slow: list[_Rank], peers: list[_Rank]) -> float:
    return _typical(peers, lambda pace: pace.waiting_us) - slow[0].pace.waiting_us


def _phase(slow: _Rank, peers: list[_Rank]) -> tuple[str, float]:
    """The phase in which it has the most work beyond its peers', and how much."""
    excess_us = {
        phase: time_us - statistics.median(peer.pace.own_us.get(phase, 0) for peer in peers)
        for phase, time_us in slow.pace.own_us.items()
    }
    return max(excess_us.items(), key=lambda item: item[1], default=("other", 0))


def _line(slow: _Rank, peers: list[_Rank], phase: str, excess_us: float) -> list[Location]:
    """The line on which the slow rank spends the most time beyond what its peers do."""

    def key(line: Line) -> tuple[str, str, int]:  # hosts may keep the code in different folders
        return line.chain[-1].file.rpartition("/")[2], line.chain[-1].function, line.chain[-1].line

    theirs = (line for peer in peers for line in peer.pace.lines if line.phase == phase and line.chain)
    usual_us = added((key(line), line.step_us / len(peers)) for line in theirs)
    lines = [line for line in slow.pace.lines if line.phase == phase and line.chain]
    gaps = [(line.step_us - usual_us.get(key(line), 0), line.chain) for line in lines]
    gap_us, chain = max(gaps, key=lambda gap: gap[0], default=(0, []))
    return chain if gap_us >= excess_us / 3 else []


def _in_phase(slow: list[_Rank], peers: list[_Rank], wait_us: float, phase: str, excess_us: float) -> Finding:
    cause = f"it spends {units.duration(excess_us)} more {_PHASE_WORDS.get(phase, f'in {phase}')}"
    remedy = {
        "data": "Check its share of the data and its storage",
        "other": "Spread this work over the ranks, or move it off the training thread",
    }.get(phase, "Check whether its batches are larger or its machine is slower")
    found = _finding(slow, peers, wait_us, cause, remedy)
    found.chain = _line(slow[0], peers, phase, excess_us)
    found.location = found.chain[-1] if found.chain else None
    found.evidence.insert(1, Figure(f"more in phase {phase}", round(excess_us, 3), "us"))
    return found


def _finding(slow: list[_Rank], peers: list[_Rank], wait_us: float, cause: str, remedy: str) -> Finding:
    first, step_us = slow[0], _typical(peers, lambda pace: pace.step_us)
    share = min(wait_us / step_us, 1) if step_us else 0
    hosts = {rank.process.host for rank in (*slow, *peers)}
    where = f" on {first.process.host}" if len(hosts) > 1 and first.process.host else ""
    found = wording.finding(
        "straggler",
        f"Rank {first.number}{where} holds up the others for {units.duration(wait_us)} a step "
        f"({units.percent(share)}): {cause}",
        f"{remedy}: {wording.gain(share)}.",
        share,
        [
            Figure("the others wait for it", round(wait_us, 3), "us"),
            Figure("it waits", first.pace.waiting_us, "us"),
            Figure("step", round(step_us, 3), "us"),
            Figure("number of waiting ranks", len(peers), "count"),
        ],
    )
    found.rank, found.other_ranks = first.number, sorted(rank.number for rank in slow[1:])
    return found
