"""`memory-growth`: memory that grows to the end of the run."""

from __future__ import annotations

import re
from typing import NamedTuple

from envprof import units
from envprof.analysis import memory_cause, memory_course, sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.memory_cause import Cause
from envprof.analysis.memory_course import Course
from envprof.analysis.rows import total
from envprof.analysis.stacks import Chain, heaviest, tidy
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding, Severity

_MIN_ENTRIES_A_STEP = 0.25
_KEPT_PARTS = (0.2, 3)  # of the growth; a list far larger than that was there before
_FAR_RUNS = 10  # results that would fill the memory only in a run this many times as long are no threat

_STORES = {
    "list": r"\.(append|extend)\(",
    "dict": r"\]\s*=[^=]|\.(setdefault|update)\(",
    "sum": r"\+=|\b([\w.]+) = \1 \+|\]\s*=[^=]",
}

# By cause: what grows, and the advice.
_CAUSES = {
    "graphs": (
        "kept autograd graphs",
        "Tensors are kept with their autograd graphs; store .item() or .detach(), or use torch.no_grad().",
    ),
    "tensors": ("live tensors", "Tensors are kept from every step; keep a summary, or write them out."),
    "objects": (
        "Python objects",
        "Python objects or arrays are kept from every step; look for a list, a dict or a cache.",
    ),
    "inputs": (
        "growing inputs",
        "The inputs get larger, and nothing is kept from earlier steps: it is no leak.",
    ),
    "fragmentation": (
        "the allocator's fragmentation",
        "The job holds no more than before, but freed memory is not reused. "
        "MALLOC_MMAP_THRESHOLD_=1048576 or another allocator, such as jemalloc, gives it back.",
    ),
    "native": (
        "native memory",
        "No tensor or Python object explains it; look at the native libraries in the loop.",
    ),
}


class _Keeper(NamedTuple):
    chain: Chain
    has_graph: bool


@rule("memory-growth", needs={"steps"}, per_segment=True)
def find(evidence: Evidence) -> list[Finding]:
    machine, found = evidence.machine, []
    if (host := memory_course.on_host(evidence)) and host.trend == "growing":
        left_bytes = machine.memory_left_bytes if machine else None
        is_limited = machine and machine.memory_limited
        limit = "the container's limit" if is_limited else "the machine's memory is full"
        found.append(_finding(evidence, host, left_bytes, limit, on_host=True))
    if (device := memory_course.on_device(evidence)) and device.trend == "growing":
        size_bytes = machine.device_memory_bytes if machine else None
        left_bytes = max(size_bytes - device.last_bytes, 0) if size_bytes else None
        found.append(_finding(evidence, device, left_bytes, "the device is full", on_host=False))
    return found


def _keeper(evidence: Evidence, course: Course, *, on_host: bool) -> _Keeper | None:
    """The line whose list accounts for much of the growth or, failing that, collects autograd graphs."""
    fitting, with_graphs = {}, []
    for probe in evidence.probes.steps:
        steps = (probe.step or 0) - course.since_step
        for kept in probe.kept:
            if steps <= 0 or kept.entries < _MIN_ENTRIES_A_STEP * steps:
                continue
            step_bytes = (kept.host_bytes if on_host else kept.device_bytes) * kept.entries / steps
            keeper = _Keeper(tidy(kept.chain), kept.has_graph)
            if _KEPT_PARTS[0] <= step_bytes / course.step_bytes <= _KEPT_PARTS[1]:
                fitting[keeper] = step_bytes
            elif kept.has_graph:
                with_graphs.append(keeper)
    return heaviest(fitting) if fitting else with_graphs[0] if len(set(with_graphs)) == 1 else None


def _keeping_line(evidence: Evidence, cause: Cause) -> Chain:
    """The one traced line outside the model whose text stores something in that kind of holder."""
    if not evidence.has("traced") or cause.kind not in ("graphs", "tensors"):
        return ()
    if not cause.holders and cause.kind != "graphs":
        return ()
    pattern = "|".join(_STORES.get(holder, _STORES["list"]) for holder in cause.holders or ["sum"])
    found = [
        cost.chain
        for line, cost in evidence.work.lines.items()
        if cost.runs
        and cost.phase in evidence.step_code_phases
        and not cost.backward_ns
        and (cause.holders or cost.operator_ns)
        and re.search(pattern, text := sources.text(line) or "")
        and not re.search(r"\.item\(|float\(", text)
    ]
    return tidy(found[0]) if len(found) == 1 else ()


def _finding(
    evidence: Evidence, course: Course, left_bytes: int | None, limit: str, *, on_host: bool
) -> Finding:
    cause, keeper = memory_cause.of(evidence, on_host=on_host), _keeper(evidence, course, on_host=on_host)
    if cause is None and keeper is None and memory_cause.inputs_grow(evidence):
        cause = Cause("inputs", [])
    is_kept = cause is None or cause.kind not in ("inputs", "fragmentation")
    subject = "Memory" if on_host else "Device memory"
    message = f"{subject} grows by {units.size(course.step_bytes)} a step"
    if course.since_step:
        message += f" from about step {course.since_step:,}"
    message += f", to {units.size(course.last_bytes)}" + (f", in {_CAUSES[cause.kind][0]}" if cause else "")
    figures = [
        Figure("growth a step", course.step_bytes, "bytes"),
        Figure("at the end", course.last_bytes, "bytes"),
    ]
    runs_left = None if left_bytes is None else left_bytes / course.grown_bytes
    severity = _severity(evidence, cause, runs_left)
    if left_bytes is not None and severity != "info":
        steps_left = left_bytes / course.step_bytes
        message += f": about {wording.duration(steps_left * course.step_ns)} until {limit}"
        figures.append(wording.time_figure("time left", steps_left * course.step_ns))
        figures.append(Figure("steps left", int(steps_left), "count"))
    advice = "Look for something kept from every step: a cache, a list, or a sum of losses without .item()."
    if keeper and is_kept and keeper.has_graph:
        advice = "This list keeps tensors with their autograd graphs; store .item() or .detach(), or fewer."
    elif keeper and is_kept:
        advice = "This list grows with every step; keep a summary, or only its newest entries."
    elif cause:
        advice = _CAUSES[cause.kind][1]
    chain = keeper.chain if keeper and is_kept else _keeping_line(evidence, cause) if cause else ()
    return wording.finding(
        "memory-growth",
        message,
        advice,
        None,
        figures,
        chain=chain,
        severity=severity,
        subject=subject.lower(),
    )


def _severity(evidence: Evidence, cause: Cause | None, runs_left: float | None) -> Severity:
    """`runs_left` is how many more runs like this one the remaining memory would last for."""
    if runs_left is not None and runs_left <= 1:
        return "critical"
    if cause and cause.kind in ("inputs", "fragmentation"):
        return "info"
    # Inference that is not a server has an end, and is meant to collect its results.
    collects = not total(evidence.rows, "backward", "optimizer") and not evidence.files.serving
    is_far = runs_left is not None and runs_left > _FAR_RUNS
    return "info" if collects and is_far and (cause is None or cause.kind != "graphs") else "warning"
