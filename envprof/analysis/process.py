"""One process's files -> its summary."""

from __future__ import annotations

import contextlib
import socket
import time
from pathlib import Path

from msgspec.structs import replace

from envprof.analysis import baseline, charts, detail, findings, profiles, ranks
from envprof.analysis.inputs import Inputs
from envprof.analysis.ranks.changes import is_extra
from envprof.analysis.steps import StepTable, count, percentile_us
from envprof.analysis.trace import TraceNumbers, analyse
from envprof.messages import InputError, Message
from envprof.store import records, steps
from envprof.store.folder import Log, ProcessFolder
from envprof.summary.run import Cost, Process, Status, Summary, Window
from envprof.tracefile.source import Progress

_SILENT_FOR_DEAD_S = 60
_UNREAD = Message("process-unread", "it saved no summary, so only its steps are here: run envprof report.")


def outline_process(folder: ProcessFolder, log: Log) -> Summary:
    """Like `summarise_process`, but it reads nothing beyond the steps."""
    process = _outline(folder, log, StepTable.of(steps.read(folder.steps)))
    process.messages.append(_UNREAD)
    return Summary(run_id=log.start.run_id, parent_run_id=log.start.parent_run_id, processes=[process])


def summarise_process(folder: ProcessFolder, log: Log, progress: Progress | None = None) -> Summary:
    """A summary of a run with this process alone."""
    start, end = log.start, log.end
    table = StepTable.of(steps.read(folder.steps))
    tabled = _tabled_windows(log, table)
    process = _outline(folder, log, table)
    numbers = _trace_numbers(folder, tabled, process.messages, progress)
    process = replace(
        process,
        options=start.options,
        versions=start.versions,
        hardware=start.hardware,
        startup_us=int(table.rows["start_ns"][0]) / 1000 if len(table.rows) else None,
        elapsed_us=end.elapsed_ns / 1000 if end else None,
        cost=Cost(
            starting_us=end.starting_ns / 1000 if end else None,
            saving_us=end.saving_ns / 1000 if end else None,
            recorded_step_median_us=percentile_us(table.with_flags(steps.RECORDED), 0.5),
            unrecorded_step_median_us=percentile_us(table.with_flags(0), 0.5),
        ),
        peak_memory_bytes=end.peak_memory_bytes if end else _highest_reading(table),
        windows=[_window(saved, log, saved.name in tabled and numbers is not None) for saved in log.windows],
        operators=numbers.operators if numbers else None,
        devices=numbers.devices if numbers else None,
        trace=numbers.detail if numbers else None,
    )
    inputs = Inputs(folder, log, table, numbers)
    for part in (profiles, detail, charts, baseline, ranks):
        part.add(process, inputs)
    return Summary(
        run_id=start.run_id,
        parent_run_id=start.parent_run_id,
        findings=findings.find(process, inputs),
        processes=[process],
    )


def _outline(folder: ProcessFolder, log: Log, table: StepTable) -> Process:
    start, placement = log.start, log.placement
    return Process(
        rank=placement.rank,
        world_size=placement.world_size,
        host=start.host,
        pid=start.pid,
        attempt=placement.attempt,
        path=folder.relative_path,
        device=start.device,
        script=start.script,
        started_us=start.started_us,
        status=status(folder, log),
        messages=[Message(note.id, note.text) for note in log.notes],
        steps=table.statistics(log.numbering.source if log.numbering else None),
    )


def status(folder: ProcessFolder, log: Log) -> Status:
    if log.end:
        return log.end.status
    if log.start.host != socket.gethostname():
        return "running" if time.time() - folder.log.stat().st_mtime < _SILENT_FOR_DEAD_S else "unfinished"
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(log.start.pid)
        # The creation time moves a little when the system's clock is set.
        if abs(process.create_time() - log.start.created_s) < 2 and process.status() != psutil.STATUS_ZOMBIE:
            return "running"
    return "unfinished"


def _numbering(log: Log) -> int:
    return log.numbering.numbering if log.numbering else 0


def _tabled_windows(log: Log, table: StepTable) -> dict[str, records.WindowSaved]:
    """Scheduled windows with whole steps; failing that, extra ones, then parts of steps, then the others."""
    traced = [window for window in log.windows if window.trace]
    scheduled = [w for w in traced if w.kind == "scheduled" and w.numbering == _numbering(log)]
    others = [window for window in traced if window.kind != "scheduled"]
    ended = count(table.rows)
    choices = (
        [window for window in scheduled if window.steps and not is_extra(window.name)],
        [window for window in scheduled if window.steps],
        [window for window in scheduled if window.first_step is not None and window.first_step < ended],
        others,
        scheduled,
    )
    return {window.name: window for window in next(filter(None, choices), [])}


def _trace_numbers(
    folder: ProcessFolder,
    tabled: dict[str, records.WindowSaved],
    messages: list[Message],
    progress: Progress | None,
) -> TraceNumbers | None:
    if not tabled:
        return None
    paths = [_inside(folder.run.path, window.trace or "") for window in tabled.values()]
    whole = {step for window in tabled.values() if window.kind == "scheduled" for step in window.steps}
    try:
        numbers = analyse(paths, progress, only_steps=whole or None)
    except InputError as error:
        messages.append(Message("trace-unreadable", f"operators are missing: {error}."))
        return None
    messages += numbers.messages
    return numbers


def _inside(run: Path, relative_path: str) -> Path:
    if Path(relative_path).is_absolute() or ".." in Path(relative_path).parts:
        raise InputError(f"{run} names a trace outside its folder: {relative_path}")
    return run / relative_path


def _window(saved: records.WindowSaved, log: Log, in_tables: bool) -> Window:
    return Window(
        name=saved.name,
        steps=saved.steps if saved.numbering == _numbering(log) else [],
        complete=saved.complete,
        in_tables=in_tables,
        trace=saved.trace,
        files=saved.files,
        thread=saved.thread,
    )


def _highest_reading(table: StepTable) -> int | None:
    highest = int(table.rows["rss_bytes"].max(initial=steps.UNKNOWN))
    return None if highest == steps.UNKNOWN else highest
