"""How the sides differ in other ways than their step times, and what that means for comparing them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from envprof import units
from envprof.compare import phase_model
from envprof.compare.sides import Runs, identity, stepping
from envprof.messages import Message
from envprof.summary.comparison import OperatorChange
from envprof.summary.run import Process

Pair = tuple[Sequence[Process], Sequence[Process]]  # the base's runs and the new side's

_DEVICE_BOUND = 0.8  # of its span, the device is busy
_BUSY_HELPERS = 0.1  # of the step; envprof's own threads take far less
# Options that change nothing about the steps.
_HARMLESS = (
    "output_path",
    "run_id",
    "quiet",
    "row_limit",
    "save_on_sigterm",
    "start",
    "timeline_limit",
    "with_source",
    "user_code",
    "peak_flops",
    "export",
)
_OTHER_BATCH = 1.05
_MAX_NAMED = 6


@dataclass(frozen=True)
class Circumstances:
    same_runs: bool
    other_machine: bool
    in_turn: bool  # the sides' runs alternated on one machine, so drift averages out
    same_calibration: bool
    overlapped: bool  # workers, ranks or a device work beside the stepping thread
    device_bound: bool
    suspects: frozenset[phase_model.Group]


def _hardware(process: Process) -> Mapping[str, object]:
    found = {**(process.hardware or {}), "device": process.device}
    if isinstance(memory_bytes := found.pop("memory_bytes", None), int):
        found["memory"] = f"{memory_bytes / 2**30:.0f} GiB"  # machines of one kind differ by a few pages
    return found


def _options(process: Process) -> Mapping[str, object]:
    return {key: value for key, value in (process.options or {}).items() if key not in _HARMLESS}


def _versions(process: Process) -> Mapping[str, object]:
    return process.versions or {}


def _job(process: Process) -> Mapping[str, object]:
    kept = {name: getattr(process.baseline, name, None) for name in ("threads", "batch_size", "workers")}
    return {"script": process.script, "world_size": process.world_size, "step": process.steps.source, **kept}


def _differences(pair: Pair, read: Callable[[Process], Mapping[str, object]]) -> dict[str, str]:
    """Each setting whose known values are not all the same, in words."""
    sides = [[read(process) for process in side] for side in pair]
    found = {}
    for key in dict.fromkeys(key for side in sides for settings in side for key in settings):
        base, new = (sorted({_text(s[key]) for s in side if s.get(key) is not None}) for side in sides)
        if base and new and len({*base, *new}) > 1:
            found[key] = f"{key} {' or '.join(base)} -> {' or '.join(new)}"
    return found


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def warnings(base: Runs, new: Runs, pair: Pair) -> Iterator[Message]:
    kinds = (
        ("hardware-differs", _hardware, "the hardware differs ({}), so times alone say little."),
        ("versions-differ", _versions, "versions differ ({}); what they cost counts as part of the change."),
        ("options-differ", _options, "profiling options differ ({}), and some of them slow the steps."),
        ("job-differs", _job, "the jobs differ ({}), so their steps may not do the same work."),
    )
    for message_id, read, text in kinds:
        if found := list(_differences(pair, read).values()):
            named = found if len(found) <= _MAX_NAMED else [*found[:_MAX_NAMED], "..."]
            yield Message(message_id, text.format("; ".join(named)))
    every = [*pair[0], *pair[1]]
    if any(process.hardware is None for process in every) and len({p.host or id(p) for p in every}) > 1:
        text = "a plain trace does not describe its machine, so make sure that the sides' are alike."
        yield Message("hardware-unknown", text)
    if _identities(pair[0]) & _identities(pair[1]):
        yield Message("same-run", "one run is on both sides. Give the versions separate output folders.")
    if _unlike_recording(pair):
        text = (
            "only some of the steps were timed while operators were being recorded, which slows them. "
            "Compare traces with traces, and give each run 20 steps or more."
        )
        yield Message("recording-differs", text)
    for name, runs in (("base", base), ("new", new)):
        if flaw := incompleteness(runs):
            yield Message("run-incomplete", f"the {name} side is incomplete: {flaw}.")


def _identities(processes: Sequence[Process]) -> set[tuple[object, ...]]:
    return set(map(identity, processes))


def incompleteness(runs: Runs) -> str | None:
    for summary in runs.summaries:
        if summary.missing_ranks:
            return f"ranks {units.spans(summary.missing_ranks)} are missing"
        for process in stepping(summary):
            if process.status != "finished":
                return f"a process has the status {process.status}"
    return None


def _recorded(process: Process) -> bool:
    return process.baseline.recorded if process.baseline else process.options is None


def _unlike_recording(pair: Pair) -> bool:
    return len({_recorded(process) for side in pair for process in side}) > 1


def unsure_share(runs: Runs, processes: Sequence[Process], pair: Pair) -> float:
    """How much of these processes' time may not be the job's doing, for reasons that they could not see."""
    shares = []
    for summary, process in zip(runs.summaries, processes, strict=True):
        share, kept = 0.0, process.baseline
        if kept and (process.world_size or 0) > 1 and process.steps.mean_us:  # it may wait for a starved rank
            others = [each.baseline for each in stepping(summary) if each.baseline and each is not process]
            starved = max(((each.queued_share or 0) + each.unsure_share for each in others), default=0)
            share = min(
                starved, 1 - (kept.thread_cpu_us or 0) / process.steps.mean_us - (kept.queued_share or 0)
            )
        if _recorded(process) and _unlike_recording(pair):
            share += _recording_share(pair)
        shares.append(max(share, 0))
    return sum(shares) / len(shares)


def _recording_share(pair: Pair) -> float:
    """Of a recorded step, going by the runs that have enough steps of both kinds."""
    costs = [process.cost for side in pair for process in side if process.cost and not _recorded(process)]
    medians = [(cost.unrecorded_step_median_us, cost.recorded_step_median_us) for cost in costs]
    return max((max(1 - plain / slowed, 0) for plain, slowed in medians if plain and slowed), default=0.5)


def of(pair: Pair, operators: Sequence[OperatorChange]) -> Circumstances:
    """`operators` are those with other work to do, if it is enough to show in the step."""
    every = [*pair[0], *pair[1]]
    hardware = _differences(pair, _hardware).keys() - {"memory"}
    versions = _differences(pair, _versions)
    other_machine = bool(hardware) or len({process.options is None for process in every}) > 1  # or unknown
    return Circumstances(
        same_runs=_identities(pair[0]) == _identities(pair[1]),
        other_machine=other_machine,
        in_turn=not other_machine and _in_turn(pair),
        same_calibration="python" not in versions,
        overlapped=any(map(_overlapped, every)),
        device_bound=all(map(_device_bound, every)),
        suspects=frozenset(_suspects(pair, operators, versions)),
    )


def _in_turn(pair: Pair) -> bool:
    order = sorted((process.started_us or 0, side) for side in (0, 1) for process in pair[side])
    turns = sum(before[1] != after[1] for before, after in itertools.pairwise(order))
    one_host = len({process.host for side in pair for process in side}) == 1
    return one_host and min(map(len, pair)) > 1 and 2 * turns >= len(order)


def _overlapped(process: Process) -> bool:
    """Whether the stepping thread may be waiting for other parts of the job."""
    kept = process.baseline
    if kept is None or kept.workers or (process.world_size or 0) > 1 or process.device != "cpu":
        return True
    helpers_us = (kept.cpu_us or 0) - (kept.thread_cpu_us or 0)
    # Torch's own threads work only while the stepping thread does.
    return (kept.threads or 1) == 1 and helpers_us > _BUSY_HELPERS * (process.steps.mean_us or 0)


def _device_bound(process: Process) -> bool:
    if process.checkup and (idle_share := process.checkup.device_idle_share) is not None:
        return 1 - idle_share > _DEVICE_BOUND
    steps_us = sum(step.duration_us for step in process.trace.steps) if process.trace else 0
    return any(d.busy_us > _DEVICE_BOUND * max(d.span_us, steps_us) for d in process.devices or ())


def _suspects(
    pair: Pair, operators: Sequence[OperatorChange], versions: Mapping[str, str]
) -> Iterator[phase_model.Group]:
    """The phases that are known to have other work to do."""
    job = _differences(pair, _job)
    batches = [
        size for side in pair for p in side if p.throughput and (size := p.throughput.samples_per_step)
    ]
    if "batch_size" in job or max(batches, default=1) > _OTHER_BATCH * min(batches, default=1):
        yield phase_model.BATCH
    if "workers" in job:
        yield ("data",)
    if "threads" in job or "torch" in versions or any("flops" in each.kind for each in operators):
        yield phase_model.MODEL
    if "python" in versions or "step" in job:
        yield phase_model.EVERYTHING
    shares = pair[0][0].steps.phase_share
    if any("AccumulateGrad" in each.name for each in operators):  # other parameters
        yield phase_model.MODEL
    elif any("backward" in each.name.lower() for each in operators):
        yield phase_model.PASSES
    elif operators and shares and not shares.backward:
        yield ("forward",)
