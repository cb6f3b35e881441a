"""The lines that describe a process at a glance, shared by every format."""

from __future__ import annotations

from msgspec.structs import asdict

from envprof import units
from envprof.summary.run import Process, Summary

_TOP_OPERATORS = 3
_MAX_NAME_CHARS = 48
_STATUS = {
    "running": "still running",
    "failed": "ended by an exception",
    "terminated": "ended by SIGTERM",
    "unfinished": "unfinished",
}


def clipped(text: str, most_chars: int) -> str:
    return text if len(text) <= most_chars else text[: most_chars - 3] + "..."


def lead(summary: Summary) -> Process:
    """The process that stands for the run: the first that took steps, of the latest attempt."""
    return max(summary.processes, key=lambda process: (process.attempt or 0, process.steps.count > 0))


def label(process: Process) -> str:
    parts = [
        None if process.rank is None else f"rank {process.rank}",
        f"attempt {process.attempt}" if process.attempt else None,
        f"{process.host}, pid {process.pid}" if process.pid else process.path,
    ]
    return ", ".join(filter(None, parts))


def headline(process: Process) -> str:
    steps = process.steps
    work = units.counted(steps.count, "step") if steps.count else "no steps"
    if (time_us := steps.total_us if steps.count else process.elapsed_us) is not None:
        work += f" in {units.duration(time_us)}"
    if process.startup_us is not None:
        work += f" (+{units.duration(process.startup_us)} start-up)"
    return ", ".join(filter(None, [process.script, work, process.device, _STATUS.get(process.status)]))


def facts(process: Process) -> list[tuple[str, str]]:
    """Titles with their texts. What is unknown is left out."""
    found = {
        "step": _step_times(process),
        "time": _phases(process),
        "top ops": _top_operators(process),
        "device": _devices(process),
        "memory": _memory(process),
        "cost": _cost(process),
    }
    return [(title, text) for title, text in found.items() if text]


def tabled_steps(process: Process) -> str:
    """What the operator tables cover."""
    windows = [window for window in process.windows if window.in_tables]
    steps = sorted({step for window in windows for step in window.steps})
    kinds = {window.name.partition(".")[0] for window in windows}
    if "startup" in kinds:
        return "start-up and step 0" if steps else "start-up" if process.steps.count else "whole run"
    if "process" in kinds or (kinds == {"trace"} and not steps):
        return "whole trace" if "trace" in kinds else "whole process"
    return f"step{'s' * (len(steps) > 1)} {units.spans(steps)}" if steps else "parts of steps"


def _step_times(process: Process) -> str | None:
    steps = process.steps
    if steps.median_us is None:
        return None
    times = {"median": steps.median_us, "p95": steps.p95_us, "max": steps.max_us}
    text = ", ".join(f"{name} {units.duration(us)}" for name, us in times.items())
    return text + (f"  ({steps.with_evaluation:,} with evaluation)" if steps.with_evaluation else "")


def _phases(process: Process) -> str | None:
    shares = asdict(process.steps.phase_share) if process.steps.phase_share else {}
    ranked = sorted(((share, name) for name, share in shares.items() if share), reverse=True)
    return "  ".join(f"{name} {units.percent(share)}" for share, name in ranked)


def _top_operators(process: Process) -> str | None:
    operators = [operator for operator in process.operators or () if operator.kind == "operator"]
    on_device = any(operator.self_device_us for operator in operators)
    times = [((o.self_device_us or 0) if on_device else o.self_cpu_us, o.name) for o in operators]
    total_us = sum(time_us for time_us, _ in times)
    if not total_us:
        return None
    top = sorted(times, reverse=True)[:_TOP_OPERATORS]
    listed = "  ".join(
        f"{clipped(name, _MAX_NAME_CHARS)} {units.percent(time_us / total_us)}" for time_us, name in top
    )
    return f"{listed}  ({'device time, ' * on_device}{tabled_steps(process)})"


def _memory(process: Process) -> str | None:
    if not process.peak_memory_bytes:
        return None
    trend = process.checkup.memory_trend if process.checkup else None
    return units.size(process.peak_memory_bytes) + (
        f", {trend}" if trend in ("flat", "growing") else " at the peak"
    )


def _devices(process: Process) -> str:
    busy = [device for device in process.devices or () if device.span_us]
    return "  ".join(f"{d.index}: busy {units.percent(d.busy_us / d.span_us)}" for d in busy[:8])


def _cost(process: Process) -> str | None:
    cost = process.cost
    if cost is None:
        return None
    spent = {"to start": cost.starting_us, "to save": cost.saving_us, "to analyse": cost.analysis_us}
    parts = [", ".join(f"{units.duration(us)} {what}" for what, us in spent.items() if us is not None)]
    if cost.recorded_step_median_us and cost.unrecorded_step_median_us:
        recorded, others = map(units.duration, (cost.recorded_step_median_us, cost.unrecorded_step_median_us))
        parts.append(f"recorded steps {recorded}, others {others}")
    return "; ".join(filter(None, parts))
