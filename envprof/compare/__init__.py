"""Says whether the new set of runs is slower than the base, by how much, and why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from envprof.analysis.rows import ALL_PHASES
from envprof.compare import advice, circumstances, lines, operators, sides, step_time, tuning, whole_run
from envprof.compare.estimate import Estimate, estimate
from envprof.compare.sides import Runs
from envprof.compare.step_time import Timing, mean
from envprof.messages import Message, storable
from envprof.summary.comparison import Cause, Change, Comparison, PhaseChange, Side, Verdict
from envprof.summary.run import Process
from envprof.tracefile.source import Progress

_MAIN_PART = 0.2  # of the change, for a phase to have its lines listed


def compare(
    base_path: Path, new_path: Path, *, limit: float | None = None, progress: Progress | None = None
) -> Comparison:
    """`limit` is the slowdown that is allowed, as a fraction."""
    base, new = sides.load(base_path, progress), sides.load(new_path, progress)
    rank = sides.pace_setter(base, new)
    pair = base.at_rank(rank), new.at_rank(rank)
    before, after = _uses(base, pair[0]), _uses(new, pair[1])
    found = Comparison(
        verdict="inconclusive",
        limit=limit,
        gate=None if limit is None else "undecided",
        messages=list(circumstances.warnings(base, new, pair)),
        base=_side(base, pair[0], before),
        new=_side(new, pair[1], after),
    )
    uses = (before[0], after[0]) if before and after and before[1] == after[1] else None
    if not uses and (before or after):
        text = "operators are not compared, because only one side recorded them in whole steps."
        found.messages.append(Message("operators-not-compared", text))
    if not found.base.mean_step_us or not found.new.mean_step_us:
        found.operators = operators.changes(*uses, noise_us=0) if uses else None
        found.advice = [advice.NO_STEPS]
        return found
    work = whole_run.of(pair)
    found.base.evaluation_step_us, found.new.evaluation_step_us = (
        round(us, 2) or None for us in work.evaluation_us
    )
    found.per_sample = work.batch_factor != 1
    after_us = (found.new.mean_step_us + work.evaluation_us[1]) * work.batch_factor
    found.measured_change = round(after_us / (found.base.mean_step_us + work.evaluation_us[0]) - 1, 4)
    _judge(found, (base, new), pair, uses, work)
    if found.verdict == "same" and (doubt := whole_run.other_totals(found.base, found.new, pair)):
        found.verdict, found.gate, found.advice = "inconclusive", found.gate and "undecided", [doubt]
    if found.gate == "passed" and circumstances.incompleteness(new):
        found.gate, found.advice = "undecided", [advice.INCOMPLETE]
    return found


def _judge(
    found: Comparison,
    both: tuple[Runs, Runs],
    pair: circumstances.Pair,
    uses: tuple[operators.Uses, operators.Uses] | None,
    work: whole_run.Work,
) -> None:
    # The operators' times count only once the step is known to have changed.
    other_work = operators.changes(*uses, noise_us=math.inf) if uses else []
    found.operators = other_work if uses else None
    given = circumstances.of(pair, other_work if uses and operators.matter(other_work, uses[0]) else ())
    # A trace shows only the phases that its job happened to mark.
    known = {frozenset(step_time.known_phases(process)) for side in pair for process in side}
    clocks = {step_time.clock(process) for side in pair for process in side}
    in_phases = len(known) == 1 and len(clocks) == 1 and "dispatch" not in clocks
    if clocks - {"host"} and clocks != {"device"}:
        text = (
            "a side's phases were not timed on its device, and the host's clock would blame whichever phase "
            "waits for it, so no cause is named. Record both sides with sync_enable on."
        )
        found.messages.append(Message("phases-not-compared", text))
    base, new = (
        step_time.of(side, in_phases=in_phases, unsure_share=circumstances.unsure_share(runs, side, pair))
        for runs, side in zip(both, pair, strict=True)
    )
    for side, each in ((found.base, base), (found.new, new)):
        side.steps = sum(sum(baseline.steps) for baseline in each.baselines)
        side.queued_share = each.queued_share
        if each.waiting_us is not None:
            side.waiting_step_us = round(each.waiting_us + each.stall_waiting_us, 2)

    estimated, limit = estimate(base, new, given, work), found.limit
    found.change = estimated.change
    found.verdict = _verdict(estimated.change, tuning.SAME_WITHIN if limit is None else limit)
    if limit is not None:
        found.chance_above_limit = round(float((estimated.draws > limit).mean()), 3)
        if found.verdict == "slower" and found.chance_above_limit >= tuning.FAIL_CHANCE:
            found.gate = "failed"
        elif estimated.change.high <= limit:
            found.gate = "passed"
    if in_phases and all(known):
        found.phases = _phases(base, new, estimated, work)
    if found.verdict in ("slower", "faster"):
        noise_us = 0 if given.device_bound else 2 * max(base.lost_us, new.lost_us)
        found.operators = operators.changes(*uses, noise_us=noise_us) if uses else None
        _explain(found, base, new, estimated)
        if found.cause and found.cause.phases[:1] == ["evaluation"]:
            longer = pair[found.verdict == "slower"][0].evaluation
            found.cause.kind = None
            found.cause.location = longer.lines[0].location if longer and longer.lines else None
    if found.gate == "undecided" or (found.verdict == "inconclusive" and limit is None):
        found.advice = list(advice.to_settle(base, new, given))


def _verdict(change: Change, within: float) -> Verdict:
    if change.low > min(tuning.MIN_CHANGE, within):
        return "slower"
    if change.high < -tuning.MIN_CHANGE:
        return "faster"
    return "same" if change.low >= -within and change.high <= within else "inconclusive"


def _uses(runs: Runs, processes: Sequence[Process]) -> tuple[operators.Uses, bool] | None:
    """Returns the operators, and whether their figures are per step. Not every rank records operators."""
    if not any(process.operators or process.devices for process in processes):
        processes = [max(sides.stepping(each), key=lambda p: bool(p.operators)) for each in runs.summaries]
    in_steps = [process for process in processes if operators.recorded_steps(process)]
    found = operators.uses(in_steps or processes)
    return (found, bool(in_steps)) if found else None


def _side(runs: Runs, processes: Sequence[Process], uses: tuple[operators.Uses, bool] | None) -> Side:
    per_step = list(uses[0].values()) if uses and uses[1] else []
    ranks = [sides.stepping(summary) for summary in runs.summaries]
    host_bytes = mean([max(p.peak_memory_bytes or 0 for p in each) or None for each in ranks])
    device_bytes = mean([max(map(_device_bytes, each)) or None for each in ranks])
    rates = [summary.throughput for summary in runs.summaries]
    side = Side(
        path=storable(str(runs.path)),
        runs=len(processes),
        processes=len(ranks[0]),
        rank=processes[0].rank,
        steps=sum(process.steps.count for process in processes),
        mean_step_us=mean([process.steps.mean_us for process in processes]),
        median_step_us=mean([process.steps.median_us for process in processes]),
        cpu_step_us=mean([process.baseline.cpu_us if process.baseline else None for process in processes]),
        waiting_step_us=None,
        queued_share=None,
        calls_per_step=round(sum(use.calls for use in per_step), 2) or None,
        flops_per_step=sum(use.flops or 0 for use in per_step) or None,
        peak_memory_bytes=round(host_bytes) if host_bytes else None,
        peak_device_memory_bytes=round(device_bytes) if device_bytes else None,
        samples_per_s=mean([each.samples_per_s if each else None for each in rates]),
        tokens_per_s=mean([each.tokens_per_s if each else None for each in rates]),
    )
    whole_run.add_totals(side, processes)
    return side


def _device_bytes(process: Process) -> int:
    memory = process.profiles.device_memory if process.profiles else None
    return memory.peak_allocated_bytes if memory else 0


def _phases(base: Timing, new: Timing, estimated: Estimate, work: whole_run.Work) -> list[PhaseChange]:
    base_us, new_us = (
        [*(side.phases_us + side.stall_phases_us).tolist(), evaluation_us]
        for side, evaluation_us in zip((base, new), work.evaluation_us, strict=True)
    )
    changes = [*estimated.phases.tolist(), estimated.evaluation]
    return [
        PhaseChange(
            name=name,
            base_us=round(before_us, 2),
            new_us=round(after_us, 2),
            base_share=round(before_us / sum(base_us), 4),
            new_share=round(after_us / sum(new_us), 4),
            change=round(change, 4) + 0,
        )
        for name, before_us, after_us, change in zip(
            (*ALL_PHASES, "evaluation"), base_us, new_us, changes, strict=True
        )
        if before_us or after_us
    ]


def _explain(found: Comparison, base: Timing, new: Timing, estimated: Estimate) -> None:
    whole = estimated.change.estimate
    main = {phase.name: phase.change for phase in found.phases if phase.change / whole > _MAIN_PART}
    main_us = {name: change * base.step_us * estimated.speed for name, change in main.items()}
    found.lines = lines.changes(base.baselines, new.baselines, main_us, estimated.speed)
    if estimated.evaluation / whole > _MAIN_PART:  # also where the phases are unknown
        main["evaluation"] = estimated.evaluation
    phases = sorted(main, key=lambda name: -abs(main[name]))
    waiting = estimated.waiting
    found.cause = Cause(
        phases=phases,
        kind=None if waiting is None else "waiting" if waiting / whole > 0.5 else "running",
        in_stalls=estimated.stalls / whole > 0.5,
        location=next((line.location for line in found.lines if line.phase == phases[0]), None),
    )
