"""Summaries of traces that envprof did not record: one process per file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from envprof.analysis import charts, hardware_use
from envprof.analysis.evidence import Evidence
from envprof.analysis.trace.numbers import TraceNumbers, analyse, each_file
from envprof.analysis.trace.pace import from_trace
from envprof.analysis.trace.view import TraceView
from envprof.messages import InputError, Message, cause, storable
from envprof.rules import engine
from envprof.summary.live import Live
from envprof.summary.run import Process, Summary, Window
from envprof.tracefile.source import Progress

_SKIPPED_NAMED = 10

Outcome = Summary | InputError  # a summary of that file alone
Analyser = Callable[[Sequence[Path], Progress | None], Iterable[Outcome]]
"""Gives each file's outcome, in the order of the files."""


def summarise_trace(path: Path, progress: Progress | None = None) -> Summary:
    views: list[TraceView] = []
    process = _process(path, analyse([path], progress, on_view=views.append))
    evidence = Evidence(process, traces=lambda: views)
    try:
        hardware_use.add_for_trace(evidence, views[0])
        charts.add_for_trace(process, views[0])
    except (ArithmeticError, LookupError, ValueError) as error:
        process.messages.append(
            Message("analysis-failed", f"figures of {storable(path.name)} are missing ({cause(error)}).")
        )
    return Summary(processes=[process], findings=engine.judge_process(evidence))


def _process(path: Path, numbers: TraceNumbers) -> Process:
    info = numbers.metadata.get("distributedInfo")
    info = info if isinstance(info, dict) else {}
    host = numbers.metadata.get("host_name")
    messages = list(numbers.messages)
    if numbers.devices == [] and numbers.metadata.get("deviceProperties"):
        text = (
            f"{path.name} lists a device but holds no work on it, so device time is unknown. If the job used "
            "the device, record with device activity on and no other profiler attached."
        )
        messages.append(Message("trace-no-device-activity", text))
    window = Window(
        name="trace",
        steps=[step.number for step in numbers.detail.steps],
        complete=all(message.id != "trace-cut" for message in messages),
        in_tables=True,
        trace=None,
    )
    process = Process(
        rank=_count(info.get("rank")),
        world_size=_count(info.get("world_size")),
        host=host if isinstance(host, str) else None,
        path=storable(str(path)),
        status="finished",
        messages=[Message(message.id, storable(message.text)) for message in messages],
        steps=numbers.steps,
        windows=[window],
        operators=numbers.operators,
        devices=numbers.devices,
        trace=numbers.detail,
        detail=numbers.extras,
    )
    if pace := from_trace(process, numbers):
        process.live = Live(pace=pace)
    return process


def outcome(path: Path, progress: Progress | None = None) -> Outcome:
    try:
        return summarise_trace(path, progress)
    except InputError as error:
        return error


def one_by_one(files: Sequence[Path], progress: Progress | None) -> Iterator[Outcome]:
    return (outcome(file, file_progress) for file, file_progress in each_file(files, progress))


def foreign_summary(
    paths: Sequence[Path], progress: Progress | None = None, analyser: Analyser = one_by_one
) -> Summary:
    """A file that was named must be a trace; other files in a folder are skipped with a note."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in _files_in(path) if os.path.isdir(path) else [path]:
            files.setdefault(os.path.realpath(file), file)
    required = {os.path.realpath(path) for path in paths}
    processes, findings, skipped = [], [], []
    for real_path, found in zip(files, analyser(list(files.values()), progress), strict=True):
        if isinstance(found, Summary):
            processes += found.processes
            findings += found.findings
        elif real_path in required:
            raise found
        else:
            skipped.append(storable(str(found)))
    if not processes:
        raise InputError(
            f"no trace in {', '.join(map(str, paths))}" + (f" ({skipped[0]})" if skipped else "")
        )
    if len(skipped) > _SKIPPED_NAMED:
        skipped[_SKIPPED_NAMED:] = [
            f"{len(skipped) - _SKIPPED_NAMED} more file(s) that are not readable traces"
        ]
    processes.sort(key=lambda process: (process.rank is None, process.rank or 0))
    return Summary(
        processes=processes,
        findings=engine.merged(findings),
        missing_ranks=_missing_ranks(processes),
        messages=[Message("file-skipped", f"Skipped: {why}.") for why in skipped],
    )


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        if error.filename == str(folder):
            raise InputError(f"cannot read {folder}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        # Opening a pipe or a device that happens to lie there would wait for ever.
        yield from (file for name in sorted(names) if os.path.isfile(file := Path(parent, name)))


def _missing_ranks(processes: Sequence[Process]) -> list[int]:
    """Ranks count as missing only if several files were given.

    One file means that the user chose one rank.
    """
    sizes = {process.world_size for process in processes}
    ranks = {process.rank for process in processes}
    if len(ranks) < 2 or len(sizes) > 1:
        return []
    return [rank for rank in range(sizes.pop() or 0) if rank not in ranks]


def _count(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 8:
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**22 else None
