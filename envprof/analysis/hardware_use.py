"""A process's efficiency, critical path and memory by kind."""

from __future__ import annotations

import msgspec

from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import location
from envprof.analysis.trace.narrowing import first_events
from envprof.analysis.trace.numbers import view_of
from envprof.analysis.trace.view import TraceView
from envprof.analysis.work import efficiency, roofs
from envprof.analysis.work.calls import MAX_NODES, Calls
from envprof.analysis.work.model import of_foreign_trace
from envprof.store import traced
from envprof.store.roof import DeviceModel
from envprof.summary.run import Process
from envprof.summary.work import LineBytes, MemoryByKind


class _Properties(msgspec.Struct, rename="camel"):
    id: int
    name: str
    compute_major: int
    compute_minor: int
    num_sms: int
    total_global_mem: int


def add(evidence: Evidence) -> None:
    process, work = evidence.process, evidence.work if evidence.has("work") else None
    window = work.window if work else None
    if work and window and window.steps[0].is_whole:
        process.efficiency = efficiency.of(work, work.steps, work.step_ns)
        process.critical_path = work.replay.critical_path() if work.replay else None
    at_error = evidence.files.snapshot(traced.OUT_OF_MEMORY, traced.TensorMemory)
    in_step = window.memory if window else None
    if (memory := at_error or in_step) and memory.total_bytes:
        device = process.profiles.device_memory if process.profiles else None
        other_bytes = max(device.peak_allocated_bytes - memory.total_bytes, 0) if device else None
        process.memory_by_kind = MemoryByKind(
            parameters_bytes=memory.parameters_bytes,
            gradients_bytes=memory.gradients_bytes,
            optimizer_bytes=memory.optimizer_bytes,
            activations_bytes=memory.activations_bytes,
            other_bytes=other_bytes if memory.other_bytes is None else memory.other_bytes,
            lines=[
                LineBytes(location=location(line), size_bytes=size)
                for line, size in memory.by_line or (in_step.by_line if in_step else ())
            ],
            out_of_memory=at_error is not None,
        )


def add_for_trace(evidence: Evidence, view: TraceView) -> None:
    """For a trace that envprof did not record. The CPU that it ran on is unknown, and so has no roof."""
    process = evidence.process
    work = of_foreign_trace(Calls(_beginning(view)), roofs.of_device(_device_model(view, process)))
    evidence.set_work(work)
    if work is None:
        return
    process.critical_path = work.replay.critical_path() if work.replay else None
    if view.trace.inputs:
        whole = work if work.calls.view is view else of_foreign_trace(Calls(view), work.roof)
        assert whole
        steps, rows = process.steps, view.work.rows if whole.on_device else view.tree.rows
        # The device may still be working when the last step has ended on the host.
        span_ns = float(view.trace.end_ns[rows].max() - view.trace.start_ns[rows].min())
        whole_ns = max(span_ns, 1000 * (steps.mean_us or 0) * steps.count)
        process.efficiency = efficiency.of(whole, steps.count, whole_ns / (steps.count or 1))


def _beginning(view: TraceView) -> TraceView:
    """Rules see only `MAX_NODES` calls, so the columns that they ask for need not cover a long trace.

    Twice as many are kept, so that the last of those calls still have what follows them.
    """
    if len(view.tree.rows) <= 3 * MAX_NODES:
        return view
    return view_of(first_events(view.trace, view.tree.rows, 2 * MAX_NODES))


def _device_model(view: TraceView, process: Process) -> DeviceModel | None:
    if not process.devices:
        return None
    busiest = max(process.devices, key=lambda device: device.busy_us)
    try:
        listed = msgspec.convert(view.trace.metadata.get("deviceProperties"), list[_Properties])
    except msgspec.ValidationError:
        return None
    found = next((each for each in listed if each.id == busiest.index or len(listed) == 1), None)
    if found is None:
        return None
    return DeviceModel(
        name=found.name,
        major=found.compute_major,
        minor=found.compute_minor,
        units=found.num_sms,
        memory_bytes=found.total_global_mem,
    )
