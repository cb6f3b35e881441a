"""Reads a process's traced windows, and makes the work of its usual step from the one that fits best."""

from __future__ import annotations

import re

import numpy as np

from envprof.analysis import damage
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import ALL_PHASES, each, mean, median, quantile, stretches
from envprof.analysis.steps import count
from envprof.analysis.trace.numbers import views
from envprof.analysis.trace.operators import OperatorTotals
from envprof.analysis.work import roofs
from envprof.analysis.work.calls import Calls
from envprof.analysis.work.line_costs import LineCosts
from envprof.analysis.work.model import Work
from envprof.messages import InputError
from envprof.store import roof, traced
from envprof.store.steps import Rows
from envprof.store.traced import TracedWindow
from envprof.summary.trace import Operator

_NAME = re.compile(r"traced-[a-z0-9]+(\.[0-9]+)?")
_NEIGHBOURS = 6
_STEPS_IN_STRETCH, _MAX_STRETCHES = 12, 16
_MAX_SEGMENTS = 3
_MAX_OPERATORS = 30


class TracedSteps:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, files = evidence, evidence.files
        numbering = int(files.steps.rows["numbering"].max(initial=0))
        stored = files.snapshot(traced.SNAPSHOT, list[TracedWindow]) or []
        usable = [w for w in stored if w.numbering == numbering and w.steps and _NAME.fullmatch(w.name)]
        is_shared = files.serving is not None and files.serving.most_in_flight > 1
        self.windows = [
            w
            for w in usable
            if w.name != traced.EVALUATION and not is_shared and self._has_ended(w) and not self._compiled(w)
        ]
        self.evaluation = next((window for window in usable if window.name == traced.EVALUATION), None)
        self._calls: dict[str, Calls | None] = {}

    def _compiled(self, window: TracedWindow) -> bool:
        rows, first_two = self._evidence.files.steps.rows, [step.step or 0 for step in window.steps[:2]]
        return bool((rows["compile_ns"][np.isin(rows["index"], first_two)] > 0).any())

    def _has_ended(self, window: TracedWindow) -> bool:
        """A window that began as the job ended saw no step."""
        last_step = int(self._evidence.files.steps.rows["last_index"].max(initial=-1))
        return (window.steps[0].step or 0) <= last_step

    def calls(self, window: TracedWindow) -> Calls | None:
        if window.name not in self._calls:
            files = self._evidence.files
            path = files.folder.path / window.name / traced.TRACE_FILE
            self._calls[window.name] = None
            try:
                if path.exists():
                    self._calls[window.name] = Calls(views([path])[0], window.settings.dtype)
            except InputError:
                files.notes.append(damage.note(files.folder, path, "the costly lines rest on samples"))
        return self._calls[window.name]

    def operators(self, window: TracedWindow) -> list[Operator] | None:
        if (calls := self.calls(window)) is None:
            return None
        totals, view = OperatorTotals(), calls.view
        totals.add(view.trace, view.tree, view.work)
        every = totals.operators(has_device=bool(len(view.work.rows)))
        found = [operator for operator in every if operator.kind == "operator"]
        return sorted(found, key=lambda each: -(each.self_device_us or 0))[:_MAX_OPERATORS]

    def _around(self, window: TracedWindow, rows: Rows) -> Rows:
        distance = np.abs(rows["index"] - (window.steps[0].step or 0) - 0.5)
        nearest: Rows = rows[np.argsort(distance, kind="stable")[:_NEIGHBOURS]]
        return nearest

    def in_steps(self, rows: Rows) -> list[TracedWindow]:
        first, last = rows["index"].min(initial=2**62), rows["last_index"].max(initial=-1)
        return [window for window in self.windows if first <= (window.steps[0].step or 0) <= last]

    def work(self) -> Work | None:
        """The work of the costliest traced segment, from the window that is most like its usual steps."""
        evidence = self._evidence
        for part in evidence.costliest_segments() if evidence.has_several_models else [evidence]:
            rows = part.rows
            if len(rows) and (windows := self.in_steps(part.files.steps.rows)):
                most = max(map(_coverage, windows))
                windows = [window for window in windows if _coverage(window) == most]
                # Most of the time is spent in steps like this one.
                weighty_ns = float(np.average(each(rows, "duration"), weights=rows["duration_ns"]))
                usual_ns = min(weighty_ns, quantile(rows, each(rows, "duration"), 0.75))
                window = min(
                    windows, key=lambda w: abs(np.log(median(self._around(w, rows), "duration") / usual_ns))
                )
                return self._work(window, rows)
        return None

    def _work(self, window: TracedWindow, rows: Rows) -> Work | None:
        evidence = self._evidence
        if (calls := self.calls(window)) is None or not len(calls.view.tree.rows):
            return None
        on_device = bool(len(calls.view.work.rows))
        if evidence.idle and not on_device:  # the host's times would say nothing of the cost
            return None
        near = self._around(window, rows)
        then_ns = {phase: quantile(near, each(near, phase), 0.3) for phase in ALL_PHASES}
        costs = LineCosts(window, calls, then_ns, steady_ns(rows))
        return Work(
            calls,
            steps=costs.steps,
            step_ns=mean(rows),
            host_ns=costs.host_ns,
            on_device=on_device,
            roof=self._roof(on_device),
            window=window,
            lines=costs.lines,
            in_optimizer=costs.phase_of_node == ALL_PHASES.index("optimizer"),
            run_steps=evidence.process.steps.count,
            loop_share=evidence.loop_share,
        )

    def evaluation_lines(self, phase_share: dict[str, float]) -> LineCosts | None:
        """The lines of the traced evaluation, with costs that are shares of it rather than times."""
        if not self.evaluation or (calls := self.calls(self.evaluation)) is None:
            return None
        shares = {phase: phase_share.get(phase, 0) for phase in ALL_PHASES}
        return LineCosts(self.evaluation, calls, dict.fromkeys(ALL_PHASES, 0), shares)

    def _roof(self, on_device: bool) -> roofs.Roof | None:
        evidence, machine = self._evidence, self._evidence.machine
        if on_device:
            found = roofs.of_device(machine.device_model if machine else None)
        else:
            threads = max(min(machine.threads or 1, int(machine.cores_for_rank)), 1) if machine else 1
            found = roofs.of_cpu(evidence.files.snapshot(roof.SNAPSHOT, roof.CpuRoof), threads)
        return roofs.overridden(found, (evidence.process.options or {}).get("peak_flops"))


def _coverage(window: TracedWindow) -> int:
    """A window that was interrupted or full has seen only some of a step's phases."""
    first = window.steps[0]
    return len(ALL_PHASES) + 1 if first.is_whole else len({line.phase for line in first.lines})


def steady_ns(rows: Rows) -> dict[str, float]:
    """Each phase's mean time, without what only some steps have. Slow growth through the run stays in it."""
    found = {}
    for phase in ALL_PHASES:
        times_ns = each(rows, phase)
        for part in stretches(rows, min(count(rows) // _STEPS_IN_STRETCH + 1, _MAX_STRETCHES)):
            # The passes vary with the size of the batch. The other phases vary with what a step does.
            usual_ns = quantile(rows[part], times_ns[part], 0.7 if phase in ("forward", "backward") else 0.3)
            times_ns[part] = np.where(times_ns[part] > 1.5 * usual_ns, usual_ns, times_ns[part])
        found[phase] = float(np.average(times_ns, weights=rows["count"]))
    return found


def add(evidence: Evidence) -> None:
    """Gives the rules their work, and the costliest segments and the evaluation their operators."""
    process, found = evidence.process, evidence.derived(TracedSteps)
    evidence.set_work(found.work())
    if evidence.has("traced"):
        process.traced_steps = [step.step or 0 for step in evidence.window.steps[: int(evidence.work.steps)]]
    if process.evaluation and found.evaluation:
        process.evaluation.operators = found.operators(found.evaluation)
    segments = zip(process.segments or (), evidence.by_segment, strict=False)
    with_windows = [
        (segment, windows)
        for segment, (_, part) in segments
        if (windows := found.in_steps(part.files.steps.rows))
    ]
    with_windows.sort(key=lambda pair: -(pair[0].total_us or 0))
    for segment, windows in with_windows[:_MAX_SEGMENTS] if len(evidence.by_segment) > 1 else ():
        segment.operators = found.operators(windows[-1])
