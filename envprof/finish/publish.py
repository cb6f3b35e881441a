"""Analyses a run and leaves its summary and reports in its folder."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from envprof.analysis import damage
from envprof.finish import cpu_roof
from envprof.reader.load import find_run, newest_run
from envprof.reader.process import summarise_process
from envprof.reader.run import RunReader
from envprof.report import text
from envprof.store import roof, snapshots, traced
from envprof.store.files import write_atomically, write_if_allowed
from envprof.store.folder import Log, ProcessFolder, RunFolder
from envprof.summary import encode
from envprof.summary.run import Summary


def save_process(folder: ProcessFolder) -> None:
    started_ns = time.perf_counter_ns()
    if log := folder.read_log():
        save_cpu_roof(folder, log)
        summary = summarise_process(folder, log, keep=write_if_allowed)
        if cost := summary.processes[0].cost:
            cost.analysis_us = (time.perf_counter_ns() - started_ns) / 1000
        write_atomically(folder.summary, encode(summary))


def save_cpu_roof(folder: ProcessFolder, log: Log) -> None:
    """Saves the CPU's peak rates, which only steps traced on the CPU need."""
    machine = damage.read_snapshot(folder, snapshots.MACHINE, snapshots.Machine, [])
    if machine and machine.device == "cpu" and any(folder.path.glob(f"*/{traced.TRACE_FILE}")):
        name = str(log.start.hardware.get("cpu") or log.start.host)
        if measured := cpu_roof.of(name):
            folder.write_snapshot(roof.SNAPSHOT, measured)


def save_run(run: RunFolder, *, traces: bool = True) -> Summary:
    summary = RunReader(run, keep=write_if_allowed).summary(traces=traces)
    _save_reports(run, summary)
    return summary


def _save_reports(run: RunFolder, summary: Summary) -> None:
    from envprof.report import html  # only the process that writes the reports pays for jinja2

    write_atomically(run.summary, encode(summary))
    write_atomically(run.report("txt"), text.render(summary).encode())
    write_atomically(run.report("html"), html.render(summary).encode())


def complete(paths: Sequence[Path], summary: Summary) -> None:
    """Saves `summary`, from `load_summary(paths)`, if its run has ended without up-to-date reports."""
    if len(paths) > 1:
        return
    run = find_run(paths[0]) if paths else newest_run()
    if run is None or any(process.status == "running" for process in summary.processes):
        return
    with contextlib.suppress(OSError):
        if not run.report("html").exists() or run.summary.read_bytes() != encode(summary):
            _save_reports(run, summary)
