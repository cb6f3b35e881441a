"""The tables of the detail options."""

from __future__ import annotations

import json
from collections.abc import Iterable

from envprof.report.table_model import CALLS, FLOPS, NAME, SELF_CPU, Cell, Column, Row, Table, rows_of
from envprof.summary.detail import Detail, Framework, Parallelism
from envprof.summary.run import Process

_DEVICE = Column.text("device")
_RATE = Column("flops_per_s", "FLOP/s", "flops")
_MODEL = Column.text("model")


def _table(key: str, title: str, items: Iterable[object] | None, *columns: Column) -> Table:
    rows = [tuple(map(_cell, row)) for row in rows_of(columns, items)]
    return Table(key, title, columns, rows)


def _cell(value: object) -> Cell:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        pairs = (f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items())
        return ", ".join(pairs) or None
    if isinstance(value, list):
        return " x ".join(map(str, value))
    return value if value is None or isinstance(value, int | float) else str(value)


def _detail(process: Process) -> Detail:
    return process.detail or Detail()


def _shapes(process: Process) -> Table:
    times = SELF_CPU, Column.time("total_cpu", "total CPU"), Column.time("self_device")
    columns = NAME, Column.text("shapes", "input shapes"), CALLS, *times, FLOPS, _RATE
    return _table("shapes", "Operators by input shape", _detail(process).shapes, *columns)


def _flops(process: Process) -> Table:
    return _table("flops", "FLOPs", _detail(process).flops, NAME, CALLS, FLOPS, Column.time("time"), _RATE)


def _memory(process: Process) -> Table:
    sizes = map(Column.size, ("allocated", "freed", "peak"))
    columns = _DEVICE, *sizes, Column.size("earlier", "of that, from before"), Column.time("peak_at")
    return _table("memory", "Tensor memory", _detail(process).memory, *columns)


def _per_memory(process: Process, key: str, title: str, part: str, *columns: Column) -> Table:
    """Tabulates each device's `part`, the largest rows first. `columns` must start with the operator."""
    amount = next(index for index, column in enumerate(columns) if column.unit == "bytes")
    rows: list[Row] = [
        (memory.device, "(outside operators)" if row[0] is None else row[0], *row[1:])
        for memory in _detail(process).memory or ()
        for row in rows_of(columns, getattr(memory, part))
    ]
    rows.sort(key=lambda row: -int(row[amount + 1] or 0))
    return Table(key, title, (_DEVICE, *columns), rows)


def _operator_memory(process: Process) -> Table:
    sizes = Column.size("allocated"), Column.size("freed"), Column.size("total_allocated", "with callees")
    columns = NAME, Column.count("allocations"), *sizes, Column.size("peak")
    return _per_memory(process, "operator_memory", "Memory by operator", "operators", *columns)


def _alive_at_peak(process: Process) -> Table:
    place = Column.text("module"), Column.text("file"), Column("line", "line", "id")
    columns = Column.text("operator"), *place, Column.count("blocks"), Column.size("size")
    return _per_memory(process, "alive_at_peak", "Alive at the memory peak", "alive_at_peak", *columns)


def _lines(process: Process) -> Table:
    stacks = _detail(process).stacks
    exact = not stacks or stacks.lines_are == "exact"
    line = Column("line", "line" if exact else "from line", "id")
    cpu = Column.time("cpu", "CPU"), Column.time("backward_cpu", "backward CPU")
    device = Column.time("device"), Column.time("backward_device")
    columns = Column.text("function"), Column.text("file"), line, Column.count("operators"), *cpu, *device
    title = "Operators by source line" if exact else "Operators by Python function"
    return _table("lines", title, stacks.lines if stacks else None, *columns)


def _modules(process: Process) -> Table:
    times = map(Column.time, ("forward", "backward", "forward_device", "backward_device"))
    columns = _MODEL, Column.text("kind", "class"), Column.text("path"), CALLS, *times
    return _table("modules", "Modules", _detail(process).modules, *columns)


def _loaders(process: Process) -> Table:
    dataset = Column.text("name", "dataset"), Column.count("batch_size")
    workers = Column.count("num_workers", "workers"), Column.count("prefetch_factor", "prefetch")
    switches = Column.text("pin_memory", "pinned"), Column.text("persistent_workers", "persistent")
    counts = map(Column.count, ("passes", "batches", "starved"))
    waits = (Column.time(f"wait_{which}", f"{which} wait") for which in ("median", "p95", "max", "total"))
    columns = *dataset, *workers, *switches, *counts, Column.time("first_batch"), *waits
    return _table("loaders", "Data loaders", _detail(process).loaders, *columns)


def _collectives(process: Process) -> Table:
    amounts = CALLS, Column.size("size"), Column.time("total"), Column.time("host", "issuing")
    columns = NAME, Column.text("group"), Column.count("group_size", "ranks"), *amounts
    return _table("collectives", "Collectives", _detail(process).collectives, *columns)


def _parallelism(process: Process) -> Parallelism:
    return _detail(process).parallelism or Parallelism(strategies=[], groups=[], meshes=[], parameters=[])


def _strategies(process: Process) -> Table:
    strategies = _parallelism(process).strategies
    return _table("strategies", "Parallel strategy", strategies, NAME, _MODEL, Column.text("settings"))


def _groups(process: Process) -> Table:
    members = Column.count("group_size", "size"), Column.text("ranks")
    columns = NAME, Column.text("description"), Column.text("backend"), *members
    return _table("process_groups", "Process groups", _parallelism(process).groups, *columns)


def _meshes(process: Process) -> Table:
    columns = map(Column.text, ("device_type", "shape", "dimensions"))
    return _table("meshes", "Device meshes", _parallelism(process).meshes, *columns)


def _parameters(process: Process) -> Table:
    local = Column.count("local_elements", "on this rank"), Column.size("local", "size on this rank")
    counts = Column.count("tensors"), Column.count("elements")
    columns = _MODEL, Column.text("placement"), Column.text("example"), *counts, *local
    return _table("parameters", "Parameters by placement", _parallelism(process).parameters, *columns)


def _framework(process: Process) -> Table:
    times = (_detail(process).framework or Framework(times=[])).times
    columns = NAME, CALLS, Column.time("total"), Column.time("max")
    return _table("framework", "Phases, GC and compilation in the windows", times, *columns)


def _host_memory(process: Process) -> Table:
    framework = _detail(process).framework
    read = [framework] if framework and framework.highest_host_bytes is not None else None
    sizes = Column.size("lowest_host", "lowest"), Column.size("highest_host", "highest")
    return _table("host_memory", "Host memory in the windows", read, *sizes)


BUILDERS = (
    _shapes,
    _flops,
    _lines,
    _modules,
    _memory,
    _operator_memory,
    _alive_at_peak,
    _loaders,
    _collectives,
    _strategies,
    _groups,
    _meshes,
    _parameters,
    _framework,
    _host_memory,
)
