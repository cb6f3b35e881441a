"""`slowdown`: the steps get longer as the run goes on."""

from __future__ import annotations

import numpy as np

from envprof import units
from envprof.analysis import lines
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import ALL_PHASES, Floats, each, quantile, stretches
from envprof.analysis.stacks import Chain, Stacks, main_line
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_STRETCHES = 8
_NEAR_END = 3
_BUSY_MARGIN = 4
_MIN_STEPS = 24
_MIN_RATIO = 1.3
_MIN_GROWTH_NS = 1.5 * MS
_MIN_TOTAL_NS = 100 * MS
_MIN_SHARE = 0.1
_NAMES = {"data": "data loading", "other": "code outside the model"}
# The rule that would also report a phase once it has grown.
_GROWN_INTO = {"data": "input-bound", "other": "python-overhead", "optimizer": "python-overhead"}


def _explains(drift: Finding, steady: Finding) -> bool:
    """A steady cost in the phase that grows is a fault of its own only if it is elsewhere, and far larger."""
    same_line = drift.location is not None and steady.location == drift.location
    if steady.id == "costly-line":
        return same_line
    is_own = not same_line and (steady.share or 0) > 2 * (drift.share or 0)
    return steady.id == _GROWN_INTO.get(drift.subject or "") and not is_own


@rule("slowdown", needs={"steps"}, host_time=True, peer_wait="host", supersedes=_explains, per_segment=True)
def find(evidence: Evidence) -> list[Finding]:
    # On a device's own clock, host work grows only as far as the device waits for it.
    rows = evidence.idle.on_device if evidence.idle and evidence.idle.is_timed else evidence.rows
    parts = stretches(rows, _STRETCHES)
    if count(rows) < _MIN_STEPS or len(parts) < _STRETCHES - 2:
        return []

    def series(*columns: str) -> Floats:
        # A low quantile, because noise only ever adds time.
        values = each(rows, *columns)
        return np.array(
            [quantile(rows[part], values[part], 0.1 if evidence.may_be_busy else 0.3) for part in parts]
        )

    by_phase = {phase: series(phase) for phase in ALL_PHASES}
    whole_ns = np.sum(list(by_phase.values()), axis=0)
    # A swing in the machine's speed can hide a rise, but not the rise against the other phases.
    gradual = [
        name
        for name, values in by_phase.items()
        if _is_gradual(values) or _is_gradual(values / np.maximum(whole_ns - values, 1))
    ]
    if not gradual:
        return []
    phase = max(gradual, key=lambda name: by_phase[name][-1] - by_phase[name][0])
    phase_ns, rest_ns = by_phase[phase], series(*(name for name in ALL_PHASES if name != phase))
    growth_ns, step_ns = phase_ns[-1] - phase_ns[0], series("duration")
    if evidence.may_be_busy:
        # Whole stretches can be many times too slow, so the rest is taken at its best near each end.
        rest_ns = np.linspace(rest_ns[:_NEAR_END].min(), rest_ns[-_NEAR_END:].min(), len(parts))
        step_ns = phase_ns + rest_ns
    if growth_ns < _MIN_GROWTH_NS or step_ns[-1] < _MIN_RATIO * step_ns[0]:
        return []
    # A machine that gets busier or hotter slows every phase alike.
    latest_ns = phase_ns[-_NEAR_END:].min() if evidence.may_be_busy else phase_ns[-1]
    alone = latest_ns * rest_ns[0] >= 1.5 * phase_ns[0] * rest_ns[-1]
    cpu_ns = series("thread_cpu")
    more_work = not evidence.may_be_busy and cpu_ns[-1] >= 3 * cpu_ns[0] and _is_gradual(cpu_ns)
    workers_may_starve = (
        phase == "data" and evidence.may_be_busy and evidence.loader and evidence.loader.workers
    )
    if not (alone or more_work) or workers_may_starve:
        return []
    grown_ns = phase_ns - phase_ns[0] if alone else step_ns - step_ns[0]
    counts = [count(rows[part]) for part in parts]
    lost_ns = float(np.maximum(grown_ns, 0) @ counts)
    share = evidence.share(lost_ns * count(evidence.rows) / count(rows))
    steady_ns = float(step_ns @ counts)  # without a busy machine's delays
    if max(share, lost_ns / steady_ns / _BUSY_MARGIN) < _MIN_SHARE or lost_ns < _MIN_TOTAL_NS:
        return []

    # When every pass through the model grows, the usual cause is an input that is meant to.
    passes = [by_phase[name] for name in ("forward", "backward") if by_phase[name].any()]
    more_input = phase in ("forward", "backward") and all(p[-1] - p[0] > growth_ns / 5 for p in passes)
    advice = "Look for a list, tensor or autograd graph that grows with every step"
    if more_input:
        advice = "Expected if the inputs get longer, as in generation; if not, look for a tensor that grows"
    first, last = wording.duration(step_ns[0]), wording.duration(step_ns[-1])
    finding = wording.finding(
        "slowdown",
        f"Steps slow down from {first} to {last}, mostly in {_NAMES.get(phase, phase)}: "
        f"{units.percent(share)} of the loop",
        wording.with_gain(evidence, advice, share),
        share,
        [
            wording.time_figure(f"{phase} at first", phase_ns[0]),
            wording.time_figure(f"{phase} at last", phase_ns[-1]),
            wording.time_figure("lost in all", lost_ns),
        ],
        chain=_growing_line(evidence, phase, phase_ns) if alone else (),
        severity="info" if more_input else None,
        subject=phase,
    )
    return [finding]


def _is_gradual(values: Floats) -> bool:
    """Rising in most stretches and to the end, rather than in one jump or up and down."""
    rises, growth = np.diff(values), values[-1] - values[0]
    mostly_up = np.mean(rises > 0.02 * growth) >= 0.7 and -rises[rises < 0].sum() <= 0.25 * growth
    return bool(growth > 0 and mostly_up and rises.max() <= 0.6 * growth)


def _growing_line(evidence: Evidence, phase: str, phase_ns: Floats) -> Chain:
    """Only when growth is most of the phase can the phase's main line be taken for the one that grows."""
    if phase_ns[-1] < 2 * phase_ns[0]:
        return ()
    mean_ns = float(phase_ns.mean())
    if evidence.lost_ns(mean_ns, [phase]) < mean_ns / 2:  # it is the device's work that grows
        return ()
    outside = evidence.step_code_phases
    if phase in ("data", *outside):
        found = lines.explain(evidence, outside if phase in outside else [phase], mean_ns)
        if found or phase == "data":
            return found.main if found else ()
    if evidence.may_await_device([phase]):
        return ()
    stacks = evidence.derived(Stacks)
    chain = main_line(stacks.weights(stacks.during([phase])))
    return () if phase == "other" and stacks.holds_model(chain) else chain
