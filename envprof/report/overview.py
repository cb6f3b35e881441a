"""The lines that describe a process at a glance, shared by every format."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import asdict

from envprof import units
from envprof.messages import printable
from envprof.report.findings import file_line
from envprof.report.names import shortened
from envprof.summary.activity import Throughput
from envprof.summary.run import Process, Summary

_TOP_OPERATORS = _TOP_LINES = 3
_MIN_LINE_SHARE = 0.02
_MAX_SOURCE_CHARS = 80
_MAX_NAME_CHARS = 48
_MIN_SHOWN = 0.005
_MIN_TENSOR_BYTES = 10e6
_MAX_REPLAY_ERROR = 0.05
_LONG_STARTUP_US, _LONG_STARTUP = 5e6, 0.2
WALL_NAMES = {"startup": "start-up", "after": "after the last step"}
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


def headline(process: Process, throughput: Throughput | None = None) -> str:
    """`throughput` is that of all the ranks, where the process stands for its run."""
    steps = process.steps
    work = units.counted(steps.count, "call" if process.serving else "step") if steps.count else "no steps"
    time_us = steps.total_us if steps.count else process.elapsed_us
    if process.serving and process.serving.calls_per_s:
        time_us = steps.count / process.serving.calls_per_s * 1e6
    if time_us is not None:
        work += f" in {units.duration(time_us)}"
    if process.startup_us is not None:
        work += f" (+{units.duration(process.startup_us)} start-up)"
    text = ", ".join(filter(None, [process.script, work, process.device, _STATUS.get(process.status)]))
    figures = ", ".join(filter(None, [_rates(throughput or process.throughput), _mfu(process)]))
    return f"{text}: {figures}" if figures else text


def _mfu(process: Process) -> str | None:
    if not process.efficiency or process.efficiency.mfu is None:
        return None
    whose = "this machine's" if (process.efficiency.peak_source or "").startswith("measured") else "the"
    return f"{units.percent(process.efficiency.mfu)} of {whose} peak (MFU)"


def _rates(throughput: Throughput | None) -> str:
    rates = {"samples": throughput.samples_per_s, "tokens": throughput.tokens_per_s} if throughput else {}
    return ", ".join(f"{units.rate(rate)} {unit}/s" for unit, rate in rates.items() if rate)


def wall_shares(process: Process) -> dict[str, float]:
    """By the parts' names in words, in the order of time."""
    wall = process.wall
    if wall is None or not wall.total_us:
        return {}
    names = WALL_NAMES | {"evaluation": process.evaluation.kind if process.evaluation else "evaluation"}
    names |= {"steps": "calls"} if process.serving else {} if process.steps.count else {"after": "no steps"}
    return {names.get(name, name): time_us / wall.total_us for name, time_us in wall.parts_us().items()}


def _wall(process: Process) -> str:
    ranked = sorted(wall_shares(process).items(), key=lambda item: -item[1])
    return "  ".join(f"{name} {units.percent(share)}" for name, share in ranked if share >= _MIN_SHOWN)


def _startup(process: Process) -> str | None:
    wall = process.wall
    if not (wall and wall.startup) or wall.startup_us < max(_LONG_STARTUP_US, _LONG_STARTUP * wall.total_us):
        return None
    ranked = sorted(asdict(wall.startup).items(), key=lambda item: -item[1])
    return "  ".join(
        f"{name.removesuffix('_us').replace('_', ' ')} {units.duration(time_us)}"
        for name, time_us in ranked
        if time_us >= _MIN_SHOWN * wall.startup_us
    )


def _serving(process: Process) -> str | None:
    if (found := process.serving) is None:
        return None
    return (
        f"{units.rate(found.calls_per_s)} calls/s, p99 {units.duration(found.p99_us)}, "
        f"{found.mean_concurrency:.2g} at once while busy, {found.max_concurrency} at most"
    )


def _segments(process: Process) -> str | None:
    if len(segments := process.segments or []) < 2:
        return None
    top = max(segments, key=lambda segment: segment.total_us or 0)
    return (
        f"{len(segments):,} segments; the costliest is {top.model} from step {top.first_step:,}, "
        f"median {units.duration(top.median_us)}"
    )


def facts(process: Process) -> list[tuple[str, str]]:
    """Titles with their texts. What is unknown is left out."""
    found = {
        "wall": _wall(process),
        "start": _startup(process),
        "step": _step_times(process),
        "serving": _serving(process),
        "models": _segments(process),
        "time": _phases(process),
        "lines": _lines(process),
        "modules": _modules(process),
        "top ops": _top_operators(process),
        "device": _devices(process),
        "limit": _critical_path(process),
        "memory": _memory(process),
        "cost": _cost(process),
    }
    return [(title, text) for title, text in found.items() if text]


def fact_lines(titled: Iterable[tuple[str, str]]) -> list[str]:
    """As plain text, with each title in a margin."""
    return [
        f"{'' if number else title:8}{line}"
        for title, text in titled
        for number, line in enumerate(text.split("\n"))
    ]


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


def _lines(process: Process) -> str:
    """One to a line of text."""
    shown = [spot for spot in (process.hotspots or [])[:_TOP_LINES] if spot.share >= _MIN_LINE_SHARE]
    texts = (clipped(printable(spot.source or ""), _MAX_SOURCE_CHARS) for spot in shown)
    return "\n".join(
        f"{units.percent(spot.share):>3} {printable(file_line(spot.location))} {text}".rstrip()
        for spot, text in zip(shown, texts, strict=True)
    )


def _modules(process: Process) -> str:
    shown = [each for each in (process.module_classes or [])[:_TOP_LINES] if each.share >= _MIN_LINE_SHARE]
    return "  ".join(f"{clipped(each.kind, _MAX_NAME_CHARS)} {units.percent(each.share)}" for each in shown)


def _top_operators(process: Process) -> str | None:
    listed, covered = process.operators, tabled_steps(process)
    if segment := max(
        (s for s in process.segments or () if s.operators), key=lambda s: s.total_us or 0, default=None
    ):
        listed, covered = segment.operators, f"segment from step {segment.first_step:,}"
    operators = [operator for operator in listed or () if operator.kind == "operator"]
    on_device = any(operator.self_device_us for operator in operators)
    times = [((o.self_device_us or 0) if on_device else o.self_cpu_us, o.name) for o in operators]
    total_us = sum(time_us for time_us, _ in times)
    if not total_us:
        return None
    top = sorted(times, reverse=True)[:_TOP_OPERATORS]
    short = shortened((name for _, name in top), _MAX_NAME_CHARS)
    text = "  ".join(f"{short[name]} {units.percent(time_us / total_us)}" for time_us, name in top)
    communication_us = sum(device.communication_us for device in process.devices or ())
    shown_us = sum(
        time_us for time_us, name in times if name.startswith(("record_param_comms", "c10d::", "nccl"))
    )
    communicates = on_device and shown_us < communication_us / 2
    basis = "device time" + " without communication" * communicates + ", " if on_device else ""
    return f"{text}  ({basis}{covered})"


def _memory(process: Process) -> str | None:
    if not process.peak_memory_bytes:
        return None
    trend = process.checkup.memory_trend if process.checkup else None
    text = units.size(process.peak_memory_bytes) + (
        f", {trend}" if trend in ("flat", "growing") else " at the peak"
    )
    parts_bytes = process.memory_by_kind.parts_bytes() if process.memory_by_kind else {}
    if (tensors_bytes := sum(parts_bytes.values())) < _MIN_TENSOR_BYTES:
        return text
    ranked = sorted(parts_bytes.items(), key=lambda item: -item[1])[:_TOP_LINES]
    kinds = "  ".join(f"{kind} {units.percent(size / tensors_bytes)}" for kind, size in ranked if size)
    return f"{text}; tensors {units.size(tensors_bytes)}: {kinds}"


def _critical_path(process: Process) -> str | None:
    path = process.critical_path
    if path is None or abs(path.error) > _MAX_REPLAY_ERROR:
        return None
    shown = [f"{kind} {units.percent(share)}" for kind, share in path.shares.items() if share >= _MIN_SHOWN]
    return "  ".join(shown) + "  (critical path)"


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
