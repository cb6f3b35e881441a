"""Makes the summary of one process from its files."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envprof.analysis import (
    baseline,
    charts,
    damage,
    evaluation,
    hardware_use,
    hotspots,
    option_tables,
    profiles,
    ranks,
    throughput,
    traced_steps,
    wall,
)
from envprof.analysis.evidence import Evidence
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.option_tables import Keep
from envprof.analysis.ranks.changes import is_extra
from envprof.analysis.steps import StepTable, as_calls, count, percentile_us, without_idle
from envprof.analysis.trace.numbers import TraceNumbers, analyse, views
from envprof.analysis.trace.view import TraceView
from envprof.messages import InputError, Message
from envprof.rules import engine
from envprof.store import activity, records, snapshots, steps, system
from envprof.store.folder import Log, ProcessFolder
from envprof.summary.run import Cost, Process, Status, Summary, Window
from envprof.tracefile.source import Progress

_SILENT_FOR_DEAD_S = 60
_UNREAD = Message("process-unread", "it saved no summary, so only its steps are here: run envprof report.")


def outline_process(folder: ProcessFolder, log: Log) -> Summary:
    """Like `summarise_process`, but it reads nothing beyond the steps."""
    process, _ = _outline(folder, log)
    process.messages.append(_UNREAD)
    return Summary(run_id=log.start.run_id, parent_run_id=log.start.parent_run_id, processes=[process])


def summarise_process(
    folder: ProcessFolder, log: Log, progress: Progress | None = None, keep: Keep | None = None
) -> Summary:
    """A summary of a run with this process alone."""
    start, end = log.start, log.end
    process, table = _outline(folder, log)
    tabled = {} if _threads_overlap(folder, process) else _tabled_windows(log, table)
    last_view: deque[TraceView] = deque(maxlen=1)
    numbers = _trace_numbers(folder, tabled, process.messages, progress, last_view.append)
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
    files = ProcessFiles(folder, log, table, numbers, process.messages)
    evidence = Evidence(
        process, files, traces=lambda: views(list(_paths(folder, tabled).values()), _whole_steps(tabled))
    )
    parts: dict[str, Callable[[], None]] = {
        "the figures for evaluation": partial(evaluation.add, evidence),
        "the parts of the wall time": partial(wall.add, evidence),
        "the throughput and segments": partial(throughput.add, evidence),
        "the regions and profiles": partial(profiles.add, process, files),
        "the traced steps": partial(traced_steps.add, evidence),
        "the costly lines": partial(hotspots.add, evidence),
        "the efficiency and memory by kind": partial(hardware_use.add, evidence),
        "the details": partial(option_tables.add, process, files, keep),
        "the charts": partial(charts.add, process, files),
        "the timeline's spans": partial(charts.add_timeline, evidence, last_view),
        "the figures for comparisons": partial(baseline.add, evidence),
        "the figures for ranks": partial(ranks.add, evidence),
    }
    for name, add in parts.items():
        with damage.contained(folder, name, process.messages):
            add()
    summary = Summary(run_id=start.run_id, parent_run_id=start.parent_run_id, processes=[process])
    with damage.contained(folder, "the trends", process.messages):
        process.checkup = engine.checkup(evidence)
    summary.findings = engine.judge_process(evidence)
    with damage.contained(folder, "the source lines", process.messages):
        charts.add_source(evidence, summary.findings)
    return summary


def _outline(folder: ProcessFolder, log: Log) -> tuple[Process, StepTable]:
    start, placement, state = log.start, log.placement, status(folder, log)
    messages = [Message(note.id, note.text) for note in log.notes]
    if log.is_damaged and state != "running":
        messages.append(damage.note(folder, folder.log, "windows, notes or the process's end may be missing"))
    rows = damage.read_steps(folder, messages, is_growing=state == "running")
    serving = damage.read_snapshot(folder, activity.SERVING, activity.Serving, messages)
    serves = serving is not None and (rows["call_ns"] > 0).any()
    table = StepTable.of(as_calls(rows) if serves else without_idle(rows))
    if costs := damage.read_snapshot(folder, snapshots.CHILDREN_COST, list[tuple[int, int]], messages):
        table = table.without_waits(dict(costs))
    process = Process(
        rank=placement.rank,
        world_size=placement.world_size,
        host=start.host or None,
        pid=start.pid,
        attempt=placement.attempt,
        path=folder.relative_path,
        device=start.device or None,
        script=start.script or None,
        started_us=start.started_us or None,
        status=state,
        messages=messages,
        steps=table.statistics(log.numbering.source if log.numbering else None),
    )
    return process, table


def status(folder: ProcessFolder, log: Log) -> Status:
    if log.end:
        return log.end.status
    if not log.start.created_s:  # the log's beginning is lost
        return "unfinished"
    if log.start.host != system.host_name():
        return "running" if time.time() - folder.log.stat().st_mtime < _SILENT_FOR_DEAD_S else "unfinished"
    return "running" if system.is_alive(log.start.pid, log.start.created_s) else "unfinished"


def _threads_overlap(folder: ProcessFolder, process: Process) -> bool:
    serving = damage.read_snapshot(folder, activity.SERVING, activity.Serving, process.messages)
    if not (serving and serving.most_in_flight > 1 and process.steps.source == "forward"):
        return False
    text = (
        f"operators are withheld: up to {serving.most_in_flight} calls ran at once, and a window sees only "
        "one thread. Send one request at a time to get them."
    )
    process.messages[:] = [message for message in process.messages if message.id != "window-gap"]
    process.messages.append(Message("operators-withheld", text))
    return True


def _numbering(log: Log) -> int:
    return log.numbering.numbering if log.numbering else 0


def _tabled_windows(log: Log, table: StepTable) -> dict[str, records.WindowSaved]:
    """Chooses the windows for the tables. Scheduled ones with whole steps are the first choice."""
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
    on_view: Callable[[TraceView], None],
) -> TraceNumbers | None:
    """Analyses the traces. A window whose trace cannot be read is removed from `tabled`."""
    if not tabled:
        return None
    paths = _paths(folder, tabled)
    unreadable: dict[Path, InputError] = {}
    numbers = analyse(
        list(paths.values()),
        progress,
        only_steps=_whole_steps(tabled),
        unreadable=unreadable,
        on_view=on_view,
    )
    for name, path in paths.items():
        if path in unreadable:
            messages.append(Message("trace-unreadable", f"operators are missing: {unreadable[path]}."))
            del tabled[name]
    if not tabled:
        return None
    messages += numbers.messages
    return numbers


def _paths(folder: ProcessFolder, windows: dict[str, records.WindowSaved]) -> dict[str, Path]:
    return {name: _inside(folder.run.path, window.trace or "") for name, window in windows.items()}


def _whole_steps(windows: dict[str, records.WindowSaved]) -> set[int] | None:
    return {
        step for window in windows.values() if window.kind == "scheduled" for step in window.steps
    } or None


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
