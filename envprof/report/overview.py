"""The lines that describe a process at a glance, shared by every format."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import asdict

from envprof import units
from envprof.messages import Message, printable
from envprof.report.findings import file_line
from envprof.report.names import shortened
from envprof.summary.activity import Throughput, Wall
from envprof.summary.run import Process, Summary

_TOP_OPERATORS = _TOP_LINES = 3
_MIN_LINE_SHARE = 0.02
_MAX_SOURCE_CHARS = 80
_MAX_NAME_CHARS = 48
_MIN_SHOWN = 0.005
_MIN_TENSOR_BYTES = 10e6
_MAX_REPLAY_ERROR = 0.05
_LONG_STARTUP_US, _LONG_STARTUP = 5e6, 0.2
_COMMUNICATION_OPERATORS = ("record_param_comms", "c10d::", "nccl")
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
    """Returns the process that represents the run: the first of the latest attempt that took steps."""
    return max(summary.processes, key=lambda process: (process.attempt or 0, process.steps.count > 0))


def messages(summary: Summary) -> list[Message]:
    """Lists the messages of the run and of its processes, without repeats."""
    of_processes = (message for process in summary.processes for message in process.messages)
    return list(dict.fromkeys([*summary.messages, *of_processes]))


def label(process: Process) -> str:
    parts = [
        None if process.rank is None else f"rank {process.rank}",
        f"attempt {process.attempt}" if process.attempt else None,
        f"{process.host}, pid {process.pid}" if process.pid else process.path,
    ]
    return ", ".join(filter(None, parts))


def headline(process: Process, throughput: Throughput | None = None) -> str:
    """Pass the `throughput` of all ranks if the process represents its whole run."""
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
    speeds = [f"{rate} {unit}" for unit, rate in rates(throughput or process.throughput).items()]
    figures = ", ".join(filter(None, [*speeds, _mfu(process)]))
    return f"{text}: {figures}" if figures else text


def _mfu(process: Process) -> str | None:
    if not process.efficiency or process.efficiency.mfu is None:
        return None
    whose = "this machine's" if (process.efficiency.peak_source or "").startswith("measured") else "the"
    return f"{units.percent(process.efficiency.mfu)} of {whose} peak (MFU)"


def rates(throughput: Throughput | None) -> dict[str, str]:
    """Returns the known rates, formatted, by unit."""
    found = {"samples/s": throughput.samples_per_s, "tokens/s": throughput.tokens_per_s} if throughput else {}
    return {unit: units.rate(rate) for unit, rate in found.items() if rate}


def phase_shares(process: Process) -> dict[str, float]:
    shares = asdict(process.steps.phase_share) if process.steps.phase_share else {}
    return {phase: share for phase, share in shares.items() if share is not None}


def wall_shares(process: Process) -> dict[str, float]:
    """Returns each part's share of the wall time, by display name, in chronological order."""
    wall = process.wall
    if wall is None or not wall.total_us:
        return {}
    names = WALL_NAMES | {"evaluation": process.evaluation.kind if process.evaluation else "evaluation"}
    if process.serving:
        names["steps"] = "calls"
    elif not process.steps.count:
        names["after"] = "no steps"
    return {names.get(name, name): time_us / wall.total_us for name, time_us in wall.parts_us().items()}


def startup_parts_us(wall: Wall) -> dict[str, float]:
    parts_us = asdict(wall.startup) if wall.startup else {}
    return {name.removesuffix("_us").replace("_", " "): time_us for name, time_us in parts_us.items()}


def critical_path_shares(process: Process) -> dict[str, float] | None:
    """Returns None if there is no replay, or if it missed the measured step time."""
    path = process.critical_path
    return None if path is None or abs(path.error) > _MAX_REPLAY_ERROR else path.shares


def _shares_text(shares: Iterable[tuple[str, float]]) -> str:
    return "  ".join(f"{name} {units.percent(share)}" for name, share in shares)


def _wall(process: Process) -> str:
    ranked = sorted(wall_shares(process).items(), key=lambda item: -item[1])
    return _shares_text((name, share) for name, share in ranked if share >= _MIN_SHOWN)


def _startup(process: Process) -> str | None:
    wall = process.wall
    if not (wall and wall.startup) or wall.startup_us < max(_LONG_STARTUP_US, _LONG_STARTUP * wall.total_us):
        return None
    ranked = sorted(startup_parts_us(wall).items(), key=lambda item: -item[1])
    least_us = _MIN_SHOWN * wall.startup_us
    return "  ".join(f"{name} {units.duration(time_us)}" for name, time_us in ranked if time_us >= least_us)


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
    """Returns the title and text of each fact that is known."""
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
    """Lays the facts out as plain text, with the titles in a margin."""
    return [
        f"{'' if number else title:8}{line}"
        for title, text in titled
        for number, line in enumerate(text.split("\n"))
    ]


def tabled_steps(process: Process) -> str:
    """Names the steps that the operator tables cover."""
    windows = [window for window in process.windows if window.in_tables]
    steps = sorted({step for window in windows for step in window.steps})
    kinds = {window.name.partition(".")[0] for window in windows}
    if "startup" in kinds:
        return "start-up and step 0" if steps else "start-up" if process.steps.count else "whole run"
    if "process" in kinds or (kinds == {"trace"} and not steps):
        return "whole trace" if "trace" in kinds else "whole process"
    return units.numbered("step", steps) if steps else "parts of steps"


def _step_times(process: Process) -> str | None:
    steps = process.steps
    if steps.median_us is None:
        return None
    times = {"median": steps.median_us, "p95": steps.p95_us, "max": steps.max_us}
    text = ", ".join(f"{name} {units.duration(us)}" for name, us in times.items())
    return text + (f"  ({steps.with_evaluation:,} with evaluation)" if steps.with_evaluation else "")


def _phases(process: Process) -> str | None:
    ranked = sorted(((share, name) for name, share in phase_shares(process).items() if share), reverse=True)
    return _shares_text((name, share) for share, name in ranked)


def _lines(process: Process) -> str:
    """Each costly line gets a line of text."""
    shown = [spot for spot in (process.hotspots or [])[:_TOP_LINES] if spot.share >= _MIN_LINE_SHARE]
    texts = (clipped(printable(spot.source or ""), _MAX_SOURCE_CHARS) for spot in shown)
    return "\n".join(
        f"{units.percent(spot.share):>3} {printable(file_line(spot.location))} {text}".rstrip()
        for spot, text in zip(shown, texts, strict=True)
    )


def _modules(process: Process) -> str:
    shown = [each for each in (process.module_classes or [])[:_TOP_LINES] if each.share >= _MIN_LINE_SHARE]
    return _shares_text((clipped(each.kind, _MAX_NAME_CHARS), each.share) for each in shown)


def _top_operators(process: Process) -> str | None:
    listed, covered = process.operators, tabled_steps(process)
    if segments := [segment for segment in process.segments or () if segment.operators]:
        segment = max(segments, key=lambda each: each.total_us or 0)
        listed, covered = segment.operators, f"segment from step {segment.first_step:,}"
    operators = [operator for operator in listed or () if operator.kind == "operator"]
    on_device = any(operator.self_device_us for operator in operators)
    times = [((o.self_device_us or 0) if on_device else o.self_cpu_us, o.name) for o in operators]
    total_us = sum(time_us for time_us, _ in times)
    if not total_us:
        return None
    top = sorted(times, reverse=True)[:_TOP_OPERATORS]
    short = shortened((name for _, name in top), _MAX_NAME_CHARS)
    text = _shares_text((short[name], time_us / total_us) for time_us, name in top)
    if not on_device:
        return f"{text}  ({covered})"
    communication_us = sum(device.communication_us for device in process.devices or ())
    listed_us = sum(time_us for time_us, name in times if name.startswith(_COMMUNICATION_OPERATORS))
    basis = "device time without communication" if listed_us < communication_us / 2 else "device time"
    return f"{text}  ({basis}, {covered})"


def _memory(process: Process) -> str | None:
    if not process.peak_memory_bytes:
        return None
    trend = process.checkup.memory_trend if process.checkup else None
    peak = units.size(process.peak_memory_bytes)
    text = f"{peak}, {trend}" if trend in ("flat", "growing") else f"{peak} at the peak"
    parts_bytes = process.memory_by_kind.parts_bytes() if process.memory_by_kind else {}
    if (tensors_bytes := sum(parts_bytes.values())) < _MIN_TENSOR_BYTES:
        return text
    ranked = sorted(parts_bytes.items(), key=lambda item: -item[1])[:_TOP_LINES]
    kinds = _shares_text((kind, size / tensors_bytes) for kind, size in ranked if size)
    is_partial = process.memory_by_kind and process.memory_by_kind.activations_bytes is None
    missing = " (this torch does not show activations)" if is_partial else ""
    return f"{text}; tensors {units.size(tensors_bytes)}: {kinds}{missing}"


def _critical_path(process: Process) -> str | None:
    if (shares := critical_path_shares(process)) is None:
        return None
    return _shares_text(item for item in shares.items() if item[1] >= _MIN_SHOWN) + "  (critical path)"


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
