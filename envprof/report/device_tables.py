"""The tables of the operators, and of the devices that run them."""

from __future__ import annotations

from envprof.report.table_model import (
    CALLS,
    FLOPS,
    NAME,
    SELF_CPU,
    SHARE,
    Column,
    Row,
    Table,
    line_cell,
    rows_of,
)
from envprof.summary.run import Process

_DEVICE = Column("device", "device", "id")
_TOTAL = Column.time("total")


def _device_phases(process: Process) -> Table:
    phases = process.profiles.device_phases if process.profiles else None
    host = Column("host_share", "share on the host", "share")
    return Table.of("device_phases", "Phases on the device", phases, NAME, Column.time("mean"), SHARE, host)


def _device_memory(process: Process) -> Table:
    memory = process.profiles.device_memory if process.profiles else None
    sizes = map(Column.size, ("allocated", "reserved", "peak_allocated", "peak_reserved"))
    index = Column("index", "device", "id")
    return Table.of("device_memory", "Device memory", [memory] if memory else None, index, *sizes)


def _kernel_counters(process: Process) -> Table:
    counters = process.profiles.kernel_counters if process.profiles else None
    columns = Column.text("kernel"), NAME, CALLS, Column.count("mean")
    return Table.of("kernel_counters", "Kernel counters", counters, *columns)


def _operators(process: Process) -> Table:
    cpu = SELF_CPU, Column.time("total_cpu", "total CPU")
    device = Column.time("self_device"), Column.time("total_device")
    return Table.of("operators", "Operators", process.operators, NAME, CALLS, *cpu, *device, FLOPS)


def _efficiency(process: Process) -> Table:
    times = Column.time("wasted"), Column.time("time"), Column("roof_share", "of the roof", "share")
    work = CALLS, FLOPS, Column("bytes", "moved", "bytes"), Column.text("bound", "bound by")
    figures = (*times, *work, NAME, Column.text("dtype"))
    found = process.efficiency.operators if process.efficiency else []
    rows = [(*row, str(each.input_shapes)) for row, each in zip(rows_of(figures, found), found, strict=True)]
    return Table("efficiency", "Operators against the roof", (*figures, Column.text("shapes")), rows)


def _memory_by_kind(process: Process) -> Table:
    rows: list[Row] = []
    if found := process.memory_by_kind:
        rows = [(kind, size) for kind, size in found.parts_bytes().items() if size]
        rows += [(line_cell(line.location, "activations at "), line.size_bytes) for line in found.lines]
    return Table("memory_by_kind", "Tensor memory by kind", (NAME, Column.size("size")), rows)


def _devices(process: Process) -> Table:
    columns = tuple(map(Column.time, ("span", "busy", "idle", "compute", "communication", "overlap")))
    rows = [row for device in process.devices or () for row in rows_of(columns, [device], device.index)]
    return Table("devices", "Devices", (_DEVICE, *columns), rows)


def _per_device(process: Process, key: str, title: str, part: str, *columns: Column) -> Table:
    """Tabulates each device's attribute `part`, which may be a list, a struct or None."""
    rows = []
    for device in process.devices or ():
        items = getattr(device, part) or []
        rows += rows_of(columns, items if isinstance(items, list) else [items], device.index)
    return Table(key, title, (_DEVICE, *columns), rows)


def _idle_causes(process: Process) -> Table:
    columns = map(Column.time, ("host", "other_stream", "between_kernels", "unknown"))
    return _per_device(process, "idle_causes", "Idle time by cause", "idle_causes", *columns)


def _launch_delays(process: Process) -> Table:
    columns = (Column.count("count", "events"), *map(Column.time, ("mean", "median", "p95", "max")))
    return _per_device(process, "launch_delays", "Launch delays", "launch_delay", *columns)


def _kernels(process: Process) -> Table:
    rows = []
    for device in process.devices or ():
        whole_us = sum(kernel.total_us for kernel in device.kernels or ())
        for kernel in device.kernels or ():
            share = kernel.total_us / whole_us if whole_us else None
            rows.append((device.index, kernel.name, kernel.calls, kernel.total_us, share))
    return Table("kernels", "Kernels", (_DEVICE, NAME, CALLS, _TOTAL, SHARE), rows)


def _copies(process: Process) -> Table:
    columns = NAME, CALLS, _TOTAL, Column.size("size")
    return _per_device(process, "copies", "Copies and fills", "copies", *columns)


def _synchronisations(process: Process) -> Table:
    waits = process.trace.synchronisations if process.trace else None
    columns = NAME, Column.text("operator", "in operator"), CALLS, _TOTAL
    return Table.of("synchronisations", "Host waiting for a device", waits, *columns)


BUILDERS = (
    _device_phases,
    _device_memory,
    _kernel_counters,
    _operators,
    _efficiency,
    _memory_by_kind,
    _devices,
    _idle_causes,
    _launch_delays,
    _kernels,
    _copies,
    _synchronisations,
)
