"""The tables of regions, of the other profilers and of the device's own clock."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from envprof.report.table_model import Cell, Column, Table, Unit
from envprof.summary.profiles import Function, Profiles
from envprof.summary.run import Process

_NAME: tuple[str, str, Unit] = ("name", "name", "text")
_CALLS: tuple[str, str, Unit] = ("calls", "calls", "count")
_SHARE: tuple[str, str, Unit] = ("share", "share", "share")


def _time(key: str) -> tuple[str, str, Unit]:
    return f"{key}_us", key, "us"


def _size(key: str) -> tuple[str, str, Unit]:
    return f"{key}_bytes", key.replace("_", " "), "bytes"


def _table(key: str, title: str, rows: Iterable[tuple[Cell, ...]], *columns: tuple[str, str, Unit]) -> Table:
    return Table(key, title, tuple(Column(*column) for column in columns), list(rows))


def _fields(key: str, title: str, items: Iterable[object] | None, *columns: tuple[str, str, Unit]) -> Table:
    rows = (tuple(getattr(item, column[0]) for column in columns) for item in items or ())
    return _table(key, title, rows, *columns)


def _profiles(process: Process) -> Profiles:
    return process.profiles or Profiles()


def _regions(process: Process) -> Table:
    """A phase has the share that the overview gives it, beside its share of all the steps."""
    kind: tuple[str, str, Unit] = ("kind", "kind", "text")
    figures = (_NAME, kind, _CALLS, *map(_time, ("mean", "median", "p95", "max", "total")))
    usual: tuple[str, str, Unit] = ("ordinary_share", "of ordinary steps", "share")
    whole: tuple[str, str, Unit] = ("share", "of all steps" if process.steps.count else "share", "share")
    rows = (
        (
            *(getattr(region, key) for key, _, _ in figures),
            getattr(process.steps.phase_share, region.name, None) if region.kind == "phase" else None,
            region.share,
        )
        for region in process.regions or ()
    )
    return _table("regions", "Phases and regions", rows, *figures, usual, whole)


def _place(function: Function) -> str:
    if function.file is None:
        return function.name
    return f"{function.name} ({os.path.basename(function.file)}:{function.line})"


def _functions(process: Process) -> Table:
    rows = (
        (function.region, _place(function), function.calls, function.self_us, function.total_us)
        for function in _profiles(process).functions or ()
    )
    # Under the key total_us the rows would be sorted across regions, and enclosing functions would lead.
    inclusive: tuple[str, str, Unit] = ("cumulative_us", "total", "us")
    region: tuple[str, str, Unit] = ("region", "in", "text")
    return _table("functions", "Python functions", rows, region, _NAME, _CALLS, _time("self"), inclusive)


def _user_summary(process: Process) -> Table:
    lines = (_profiles(process).user_summary or "").expandtabs().splitlines()
    name = str((process.options or {}).get("profiler", ""))
    return _table("user_summary", "Your profiler", zip(lines), ("text", name, "text"))


def _device_phases(process: Process) -> Table:
    host: tuple[str, str, Unit] = ("host_share", "share on the host", "share")
    phases = _profiles(process).device_phases
    return _fields("device_phases", "Phases on the device", phases, _NAME, _time("mean"), _SHARE, host)


def _device_memory(process: Process) -> Table:
    memory = _profiles(process).device_memory
    sizes = map(_size, ("allocated", "reserved", "peak_allocated", "peak_reserved"))
    return _fields(
        "device_memory", "Device memory", [memory] if memory else None, ("index", "device", "id"), *sizes
    )


def _kernel_counters(process: Process) -> Table:
    counters = _profiles(process).kernel_counters
    kernel: tuple[str, str, Unit] = ("kernel", "kernel", "text")
    return _fields(
        "kernel_counters", "Kernel counters", counters, kernel, _NAME, _CALLS, ("mean", "mean", "count")
    )


BUILDERS: tuple[Callable[[Process], Table], ...] = (
    _regions,
    _functions,
    _user_summary,
    _device_phases,
    _device_memory,
    _kernel_counters,
)
