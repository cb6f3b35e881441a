"""Splits all of a process's time into start-up, steps, evaluation, idle time, the end, and envprof's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from envprof.analysis.evaluation import EvaluationTime
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import summed, total
from envprof.analysis.steps import count
from envprof.store import activity, steps
from envprof.store.samples import Frame
from envprof.summary.activity import Startup, Wall

_LONG_STARTUP_NS = 1_000_000_000
_BUILDING_FILES = ("/torch/nn/", "/torch/serialization.py", "/safetensors/", "/torch/optim/", "/torch/hub.py")


def add(evidence: Evidence) -> None:
    files = evidence.files
    rows, tail, end = files.steps.rows, files.unfinished_step, files.log.end
    outside = files.outside_steps or activity.OutsideSteps(imported_ns=0)
    every = np.concatenate([rows, tail])
    last_ns = float((rows["start_ns"] + summed(rows, "duration", "idle"))[rows["count"] == 1].max(initial=0))
    total_ns = max(end.elapsed_ns if end else 0, last_ns, total(rows))
    if not total_ns:
        return
    before_ns = min(max(float(every["start_ns"].min()), 0), total_ns) if len(every) else outside.imported_ns
    own_ns = min((end.starting_ns if end else 0) + outside.own_before_ns, before_ns or total_ns)
    serving = files.serving
    parts_ns = _serving_ns(serving, total_ns - before_ns) if serving else _loop_ns(evidence)
    idle_before_ns: float = max(outside.idle_before_ns, serving.waiting_before_ns if serving else 0)
    idle_before_ns = min(idle_before_ns, total_ns - own_ns if not len(every) else before_ns - own_ns)
    parts_ns["idle"] += idle_before_ns
    parts_ns["startup"] += max(before_ns - own_ns - (idle_before_ns if len(every) else 0), 0)
    parts_ns["envprof"] += own_ns
    # The clocks of the steps stand still while envprof saves, so that time is what is still missing.
    missing_ns = total_ns - sum(parts_ns.values())
    if len(tail) and not serving:
        parts_ns["envprof"] += max(missing_ns, 0)
    else:
        saving_ns = min((end.saving_ns if end else 0) - outside.own_before_ns, missing_ns)
        parts_ns["envprof"] += max(saving_ns, 0)
        parts_ns["after" if end else "envprof"] += max(missing_ns - max(saving_ns, 0), 0)
    scale = total_ns / sum(parts_ns.values()) / 1000  # samples can make the parts a little too long
    evidence.process.wall = Wall(
        total_us=round(total_ns / 1000, 3),
        **{f"{name}_us": round(time_ns * scale, 3) for name, time_ns in parts_ns.items()},
        startup=_startup(evidence, parts_ns["startup"] * scale * 1000, outside),
    )


def _loop_ns(evidence: Evidence) -> dict[str, float]:
    """Splits the time from the beginning of step 0."""
    rows, tail = evidence.files.steps.rows, evidence.files.unfinished_step
    evaluation, usual = evidence.derived(EvaluationTime), evidence.files.steps.typical
    usual_ns = (total(usual) - total(usual, "rollout") * evaluation.trains) / max(count(usual), 1)
    rest_ns = summed(rows, "duration") - evaluation.each_ns
    excess_ns = np.maximum(rest_ns - usual_ns * rows["count"], 0)
    is_first = rows["flags"] & (steps.FIRST | steps.SET_UP) != 0
    is_slowed = ~is_first & (rows["flags"] & (steps.RECORDED | steps.PROBED) != 0) & (rows["compile_ns"] <= 0)
    # The mean over unlike segments says nothing about one step, so there recording is not told apart.
    is_slowed &= not (usual["flags"].any() or len(evidence.files.segments) > 1)
    startup_ns, own_ns = float(excess_ns[is_first].sum()), float(excess_ns[is_slowed].sum())
    return {
        "startup": startup_ns,
        "steps": float(rest_ns.sum()) - startup_ns - own_ns,
        "evaluation": evaluation.total_ns,
        "idle": total(rows, "idle") + total(tail, "idle"),
        "after": total(tail) - evaluation.after_ns,
        "envprof": own_ns,
    }


def _serving_ns(serving: activity.Serving, whole_ns: float) -> dict[str, float]:
    """Work between calls, such as parsing a request, counts with the steps."""
    waiting = serving.waiting_between_ns / serving.between_ns if serving.between_ns else 1
    idle_ns = (serving.span_ns - serving.busy_ns) * waiting
    idle_after_ns = min(serving.waiting_after_ns, max(whole_ns - serving.span_ns, 0))
    blank = dict.fromkeys(("startup", "evaluation", "after", "envprof"), 0.0)
    return {**blank, "steps": serving.span_ns - idle_ns, "idle": idle_ns + idle_after_ns}


def _startup(evidence: Evidence, startup_ns: float, outside: activity.OutsideSteps) -> Startup | None:
    samples, first = evidence.files.samples, evidence.files.steps.rows[:1]
    if startup_ns < _LONG_STARTUP_NS or not outside.imported_ns or samples is None:
        return None
    end = evidence.files.log.end
    found_ns = {
        "imports": float(max(outside.imported_ns - (end.starting_ns if end else 0), 0)),
        "model": 0.0,
        "first_batch": total(first, "data"),
        "compilation": total(first, "compile"),
    }
    for time in samples.times:
        stack = [samples.frames[index] for index in samples.stacks[time.stack]]
        if time.step_kind == "startup" and time.phase == "other" and (part := _part(stack)):
            found_ns[part] += time.time_ns
    scale = min(startup_ns / max(sum(found_ns.values()), 1), 1)
    parts_us = {f"{name}_us": round(time_ns * scale / 1000, 3) for name, time_ns in found_ns.items()}
    return Startup(**parts_us, other_us=round(max(startup_ns / 1000 - sum(parts_us.values()), 0), 3))


def _part(stack: Sequence[Frame]) -> str | None:
    if any(frame.file.startswith("<frozen importlib") for frame in stack):
        return "imports"
    files = [frame.file.replace("\\", "/") for frame in stack]
    builds = any(name in file for file in files for name in _BUILDING_FILES)
    return "model" if builds or any(frame.function == "from_pretrained" for frame in stack) else None
