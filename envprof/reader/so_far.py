"""The summary of a run that may still be going on, with a bound on how many processes are analysed."""

from __future__ import annotations

import contextlib
import itertools

from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.ranks import hang
from envprof.messages import InputError, Message
from envprof.reader import merge
from envprof.reader.follow import ProcessState, RunState
from envprof.reader.process import summarise_process
from envprof.reader.run import read_summary
from envprof.summary.live import Live
from envprof.summary.run import Process, Summary

MAX_ANALYSED = 16


def summary(state: RunState) -> Summary:
    """A process's saved summary is always used. Of the others, only the notable ones are analysed in full."""
    parts = {each.folder.name: saved for each in state.processes if (saved := _saved(each))}
    notable = [each for each in _notable(state) if each.folder.name not in parts][:MAX_ANALYSED]
    for each in notable:
        parts[each.folder.name] = summarise_process(each.folder, each.folder.read_log() or each.log)
    lead = parts[state.lead.folder.name].processes[0]
    others = [each for each in state.processes if each.folder.name not in parts]
    merged = merge.merged([*parts.values(), *(_outline(each, lead) for each in others)])
    if others:
        text = (
            f"{len(parts):,} of {len(state.processes):,} processes were analysed in full, and the others are "
            "taken to have the first one's throughput. envprof report reads them all."
        )
        merged.messages.append(Message("ranks-sampled", text))
    return merged


def _saved(state: ProcessState) -> Summary | None:
    with contextlib.suppress(InputError):
        if state.log.end and (saved := read_summary(state.folder.summary)).processes:
            return saved
    return None


def _notable(state: RunState) -> list[ProcessState]:
    """The lead, the slowest ranks, and then ranks from all over the job to compare them with."""
    slowest = [process for process, _ in state.slowest()[: MAX_ANALYSED // 4]]
    spread = state.ranks[:: max(len(state.ranks) // MAX_ANALYSED, 1)]
    ordered = itertools.chain([state.lead], slowest, spread, state.processes)
    return list({process.folder.name: process for process in ordered}.values())


def _outline(state: ProcessState, lead: Process) -> Summary:
    """Its recent steps, and whether it hangs."""
    start, placement, table = state.log.start, state.log.placement, state.table()
    process = Process(
        rank=placement.rank,
        world_size=placement.world_size,
        host=start.host,
        pid=start.pid,
        attempt=placement.attempt,
        path=state.folder.relative_path,
        script=start.script,
        started_us=start.started_us,
        status=state.status,
        steps=table.statistics(lead.steps.source),
        throughput=lead.throughput,
    )
    process.steps.count = state.steps
    process.live = Live(hang=hang.of_process(process, ProcessFiles(state.folder, state.log, table, None)))
    return Summary(run_id=start.run_id, parent_run_id=start.parent_run_id, processes=[process])
