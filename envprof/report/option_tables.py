"""The tables of the detail options. Their rows come in the order that suits them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from envprof.report.table_model import CALLS, NAME, Cell, Column, Table, rows_of, time_column
from envprof.summary.detail import Detail, Framework, Parallelism
from envprof.summary.run import Process

_DEVICE = Column("device", "device", "text")
_FLOPS = Column("flops", "FLOPs", "flops")
_RATE = Column("flops_per_s", "FLOP/s", "flops")
_MODEL = Column("model", "model", "text")


def _text(key: str, title: str | None = None) -> Column:
    return Column(key, title or key.replace("_", " "), "text")


def _count(key: str, title: str | None = None) -> Column:
    return Column(key, title or key.replace("_", " "), "count")


def _size(key: str, title: str | None = None) -> Column:
    return Column(f"{key}_bytes", title or key.replace("_", " "), "bytes")


def _table(key: str, title: str, items: Iterable[object] | None, *columns: Column) -> Table:
    rows = [tuple(map(_cell, row)) for row in rows_of(columns, items or ())]
    return Table(key, title, columns, rows)


def _cell(value: object) -> Cell:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return (
            ", ".join(f"{key}={json.dumps(item, ensure_ascii=False)}" for key, item in value.items()) or None
        )
    if isinstance(value, list):
        return " x ".join(map(str, value))
    return value if value is None or isinstance(value, int | float) else str(value)


def _detail(process: Process) -> Detail:
    return process.detail or Detail()


def _shapes(process: Process) -> Table:
    times = (
        time_column("self_cpu", "self CPU"),
        time_column("total_cpu", "total CPU"),
        time_column("self_device"),
    )
    columns = NAME, _text("shapes", "input shapes"), CALLS, *times, _FLOPS, _RATE
    return _table("shapes", "Operators by input shape", _detail(process).shapes, *columns)


def _flops(process: Process) -> Table:
    return _table("flops", "FLOPs", _detail(process).flops, NAME, CALLS, _FLOPS, time_column("time"), _RATE)


def _memory(process: Process) -> Table:
    sizes = *map(_size, ("allocated", "freed", "peak")), _size("earlier", "of that, from before")
    return _table("memory", "Tensor memory", _detail(process).memory, _DEVICE, *sizes, time_column("peak_at"))


def _per_memory(process: Process, key: str, title: str, part: str, *columns: Column) -> Table:
    """The first column is an operator. The largest rows of all devices come first."""
    amount = next(index for index, column in enumerate(columns) if column.unit == "bytes")
    rows: list[tuple[Cell, ...]] = [
        (memory.device, "(outside operators)" if row[0] is None else row[0], *row[1:])
        for memory in _detail(process).memory or ()
        for row in rows_of(columns, getattr(memory, part) or ())
    ]
    rows.sort(key=lambda row: -int(row[amount + 1] or 0))
    return Table(key, title, (_DEVICE, *columns), rows)


def _operator_memory(process: Process) -> Table:
    sizes = _size("allocated"), _size("freed"), _size("total_allocated", "with callees"), _size("peak")
    columns = NAME, _count("allocations"), *sizes
    return _per_memory(process, "operator_memory", "Memory by operator", "operators", *columns)


def _alive_at_peak(process: Process) -> Table:
    place = _text("module"), _text("file"), Column("line", "line", "id")
    columns = _text("operator"), *place, _count("blocks"), _size("size")
    return _per_memory(process, "alive_at_peak", "Alive at the memory peak", "alive_at_peak", *columns)


def _lines(process: Process) -> Table:
    stacks = _detail(process).stacks
    exact = not stacks or stacks.lines_are == "exact"
    place = _text("function"), _text("file"), Column("line", "line" if exact else "from line", "id")
    cpu = time_column("cpu", "CPU"), time_column("backward_cpu", "backward CPU")
    columns = *place, _count("operators"), *cpu, time_column("device"), time_column("backward_device")
    title = "Operators by source line" if exact else "Operators by Python function"
    return _table("lines", title, stacks.lines if stacks else None, *columns)


def _modules(process: Process) -> Table:
    times = map(time_column, ("forward", "backward", "forward_device", "backward_device"))
    columns = _MODEL, _text("kind", "class"), _text("path"), CALLS, *times
    return _table("modules", "Modules", _detail(process).modules, *columns)


def _loaders(process: Process) -> Table:
    settings = _count("batch_size"), _count("num_workers", "workers"), _count("prefetch_factor", "prefetch")
    switches = _text("pin_memory", "pinned"), _text("persistent_workers", "persistent")
    counts = map(_count, ("passes", "batches", "starved"))
    waits = (time_column(f"wait_{which}", f"{which} wait") for which in ("median", "p95", "max", "total"))
    columns = _text("name", "dataset"), *settings, *switches, *counts, time_column("first_batch"), *waits
    return _table("loaders", "Data loaders", _detail(process).loaders, *columns)


def _collectives(process: Process) -> Table:
    amounts = CALLS, _size("size"), time_column("total"), time_column("host", "issuing")
    columns = NAME, _text("group"), _count("group_size", "ranks"), *amounts
    return _table("collectives", "Collectives", _detail(process).collectives, *columns)


def _parallelism(process: Process) -> Parallelism:
    return _detail(process).parallelism or Parallelism(strategies=[], groups=[], meshes=[], parameters=[])


def _strategies(process: Process) -> Table:
    strategies = _parallelism(process).strategies
    return _table("strategies", "Parallel strategy", strategies, NAME, _MODEL, _text("settings"))


def _groups(process: Process) -> Table:
    columns = NAME, _text("description"), _text("backend"), _count("group_size", "size"), _text("ranks")
    return _table("process_groups", "Process groups", _parallelism(process).groups, *columns)


def _meshes(process: Process) -> Table:
    columns = map(_text, ("device_type", "shape", "dimensions"))
    return _table("meshes", "Device meshes", _parallelism(process).meshes, *columns)


def _parameters(process: Process) -> Table:
    local = _count("local_elements", "on this rank"), _size("local", "size on this rank")
    columns = _MODEL, _text("placement"), _text("example"), _count("tensors"), _count("elements"), *local
    return _table("parameters", "Parameters by placement", _parallelism(process).parameters, *columns)


def _framework(process: Process) -> Table:
    times = (_detail(process).framework or Framework(times=[])).times
    columns = NAME, CALLS, time_column("total"), time_column("max")
    return _table("framework", "Phases, GC and compilation in the windows", times, *columns)


def _host_memory(process: Process) -> Table:
    framework = _detail(process).framework
    read = [framework] if framework and framework.highest_host_bytes is not None else None
    sizes = _size("lowest_host", "lowest"), _size("highest_host", "highest")
    return _table("host_memory", "Host memory in the windows", read, *sizes)


BUILDERS: tuple[Callable[[Process], Table], ...] = (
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
