"""Merges the processes' own summaries into the run's."""

from __future__ import annotations

import itertools

from envprof import units
from envprof.analysis import throughput
from envprof.messages import Message
from envprof.rules import engine
from envprof.summary.run import Process, Summary

MAX_WITH_TABLES = 64
_MAX_NOTABLE = 16
_MAX_ATTEMPTS_TOLD = 3
_ENDINGS = {
    "failed": ("rank-failed", "ended by an exception"),
    "terminated": ("rank-terminated", "ended by SIGTERM"),
    "unfinished": ("rank-killed", "did not reach the end: killed, or crashed in native code"),
}


def merged(parts: list[Summary]) -> Summary:
    """Findings and missing ranks are those of the latest attempt.

    In a large run only the notable processes keep their tables.
    """
    processes = [process for part in parts for process in part.processes]
    processes.sort(key=lambda p: (p.rank is None, p.rank or 0, p.attempt or 0, p.started_us or 0))
    attempts: dict[int, list[Process]] = {}
    for process in processes:
        attempts.setdefault(process.attempt or 0, []).append(process)
    last = max(attempts)
    latest = [part for part in parts if (part.processes[0].attempt or 0) == last]
    summary = Summary(
        run_id=latest[0].run_id,
        parent_run_id=latest[0].parent_run_id,
        missing_ranks=_missing_ranks(attempts[last]),
        findings=engine.merged(finding for part in latest for finding in part.findings),
        throughput=throughput.of_run(attempts[last]),
        processes=processes,
    )
    for attempt in sorted(attempts, reverse=True)[:_MAX_ATTEMPTS_TOLD]:
        summary.messages += _endings(
            attempts[attempt], f"in attempt {attempt}, " if len(attempts) > 1 else ""
        )
    summary.findings = engine.judge_ranks(summary)
    if len(processes) > MAX_WITH_TABLES:
        _keep_notable_tables(summary)
    return summary


def drop_displays(process: Process) -> None:
    """Drops the large parts that only reports show, and that no rule on ranks reads."""
    process.charts = None
    if process.efficiency:
        process.efficiency.operators = []


def _of_the_job(processes: list[Process]) -> list[Process]:
    """Leaves out a scheduler's task that only starts the job's ranks.

    It has a rank too, but a smaller world size.
    """
    world_size = max(process.world_size or 0 for process in processes)
    return [p for p in processes if p.rank is not None and (p.world_size or world_size) == world_size]


def _missing_ranks(processes: list[Process]) -> list[int]:
    present = {process.rank or 0 for process in _of_the_job(processes)}
    # An Indexed Job tells no world size, but a gap below the highest rank is certain.
    world_size = max(process.world_size or process.rank or 0 for process in processes)
    return [rank for rank in range(world_size) if rank not in present]


def _endings(processes: list[Process], when: str) -> list[Message]:
    """Notes the ranks that did not finish. A job of one process needs no note, since its headline says so."""
    members = _of_the_job(processes)
    if all(process.world_size == 1 for process in members):
        return []
    messages = []
    for status, (message_id, how) in _ENDINGS.items():
        if ended := [process for process in members if process.status == status]:
            numbers = sorted({process.rank or 0 for process in ended})
            text = f"{when}{units.numbered('rank', numbers, most=20)} {how}"
            if status == "failed" and len(numbers) > 1:  # the rest usually fail because of the first
                first = min(ended, key=lambda p: (p.started_us or 0) + (p.elapsed_us or float("inf")))
                text += f", rank {first.rank} first by the hosts' clocks"
            messages.append(Message(message_id, f"{text}."))
    return messages


def with_tables(summary: Summary) -> list[Process]:
    """The processes that keep their tables: all of a small run, and the notable ones of a large run."""
    if len(summary.processes) <= MAX_WITH_TABLES:
        return summary.processes
    latest = summary.last_attempt()
    stepping = [process for process in latest if process.steps.count] or latest
    by_rank = {process.rank: process for process in sorted(latest, key=lambda each: each.steps.count)}
    candidates = itertools.chain(
        [stepping[0], max(stepping, key=_median_us), min(stepping, key=_median_us)],
        (by_rank[f.rank] for f in summary.findings if f.rank in by_rank),
        (process for process in latest if process.status == "failed"),
        (process for process in latest if process.status not in ("finished", "running")),
    )
    return list({id(process): process for process in candidates}.values())[:_MAX_NOTABLE]


def _keep_notable_tables(summary: Summary) -> None:
    notable = {id(process): process for process in with_tables(summary)}
    for process in summary.processes:
        if id(process) not in notable:
            _drop_tables(process)
    kept = sorted({process.rank for process in notable.values() if process.rank is not None})
    whose = f"ranks {units.spans(kept, most=_MAX_NOTABLE)}" if kept else f"{len(notable)} of them"
    text = (
        f"with {len(summary.processes):,} processes, tables and charts are kept for {whose} only. "
        "For another's, run envprof report on its folder under processes/."
    )
    summary.messages.append(Message("tables-trimmed", text))


def _drop_tables(process: Process) -> None:
    drop_displays(process)
    process.operators = process.trace = process.detail = process.profiles = None
    process.hotspots = process.module_classes = None
    for device in process.devices or ():
        device.kernels = None
    for segment in process.segments or ():
        segment.operators = None
    if process.evaluation:
        process.evaluation.operators = None


def _median_us(process: Process) -> float:
    return process.steps.median_us or 0
