"""The costliest lines and module classes of the whole loop, from traced steps, probes and samples."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from envprof.analysis import evaluation, lines, sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import ALL_PHASES, mean
from envprof.analysis.stacks import Chain, Stacks, added, grouped, location
from envprof.analysis.steps import count
from envprof.analysis.traced_steps import TracedSteps, steady_ns
from envprof.analysis.work.model import LineCost
from envprof.store.samples import Frame, StackTime
from envprof.summary.activity import LineShare
from envprof.summary.work import Hotspot, ModuleClass

MAX_LINES = 40
_MAX_CLASSES = 20
_MIN_SHARE = 0.002
_MIN_SAMPLES = 2
_MIN_EXCESS = 0.03  # of a step


class LoopLines:
    """What each line adds to a mean step, with evaluation spread over the steps."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._stacks = evidence, evidence.derived(Stacks)
        self.traced: dict[Frame, LineCost] = {}
        self.chains: dict[Frame, Chain] = {}
        self.by_phase_ns: dict[Frame, Counter[str]] = defaultdict(Counter)
        self.evaluation_shares: dict[Frame, float] = {}
        self.step_ns = 0.0
        self.weight = 1.0  # of the traced lines
        if len(evidence.rows):
            self._add_steps()
            self._add_evaluation()
        elif not len(evidence.files.steps.rows):
            times = self._stacks.samples.times
            self.step_ns = sum(time.time_ns for time in times)
            self._add(self._sampled(times), "other")

    def share(self, line: Frame) -> float:
        return min(sum(self.by_phase_ns.get(line, {}).values()) / max(self.step_ns, 1), 1)

    def ranked(self) -> list[Frame]:
        return sorted(self.by_phase_ns, key=self.share, reverse=True)

    def _add(self, weights: Mapping[Frame, float], phase: str, whole_ns: float | None = None) -> None:
        scale = 1 if whole_ns is None else whole_ns / max(sum(weights.values()), 1e-9)
        for line, weight in weights.items():
            self.by_phase_ns[line][phase] += weight * scale  # type: ignore[assignment]

    def _sampled(self, times: Iterable[StackTime]) -> dict[Frame, float]:
        chains = [(self._stacks.deepest_chain(time.stack), time.time_ns) for time in times]
        self.chains = {chain[-1]: chain for chain, _ in chains if chain} | self.chains
        return added((chain[-1], time_ns) for chain, time_ns in chains if chain)

    def _add_steps(self) -> None:
        evidence, rows = self._evidence, self._evidence.rows
        self.step_ns = mean(rows)
        work = evidence.work if evidence.has("work") else None
        seen_ns: Counter[str] = Counter()
        if work:
            self.traced, self.weight = work.lines, self.step_ns / work.step_ns  # they differ between segments
            for line, cost in work.lines.items():
                self.chains[line] = cost.chain
                self._add({line: work.line_ns(cost) * self.weight}, cost.phase)
                seen_ns.update({phase: int(ns * self.weight) for phase, ns in cost.by_phase_ns.items()})
        usual_ns = steady_ns(rows)
        for phase in ALL_PHASES:
            if not seen_ns[phase] and not (work and work.on_device):
                self._add_untraced(phase, usual_ns[phase])
            self._add_unusual(phase, evidence.lost_ns(mean(rows, phase) - usual_ns[phase], [phase]))

    def _add_untraced(self, phase: str, usual_ns: float) -> None:
        evidence = self._evidence
        found = lines.explain(evidence, [phase], usual_ns) if phase in ("data", "other") else None
        if found and found.probed:
            self.chains |= {chain[-1]: chain for chain in found.every}
            weights = added((chain[-1], time_ns) for chain, time_ns in found.every.items())
        else:
            weights = self._sampled(self._stacks.during([phase], slow=False))
        if not evidence.may_await_device([phase]) or (found and found.probed):
            self._add(weights, phase, evidence.lost_ns(usual_ns, [phase]))

    def _add_unusual(self, phase: str, excess_ns: float) -> None:
        """What some steps take beyond the usual goes to the lines that have more samples than expected."""
        times = self._stacks.during([phase])
        known_ns: dict[Frame, float] = {
            line: spent[phase] for line, spent in self.by_phase_ns.items() if spent[phase]
        }
        if phase == "backward" and self.traced:  # its time stands under the lines of forward
            known_ns = {line: max(cost.by_phase_ns.get(phase, 0), 0) for line, cost in self.traced.items()}
        surplus_ns = {
            line: max(time_ns / count(self._evidence.rows) - known_ns.get(line, 0), 0)
            for line, time_ns in self._sampled(times).items()
        }
        is_placed = (
            phase != "backward"
            and sum(time.samples for time in times) >= _MIN_SAMPLES
            and any(surplus_ns.values())
            and excess_ns > _MIN_EXCESS * self.step_ns
        )
        self._add(surplus_ns if is_placed else known_ns, phase, max(excess_ns, 0))

    def _add_evaluation(self) -> None:
        evidence, found = self._evidence, self._evidence.process.evaluation
        if found is None:
            return
        costs = evidence.derived(TracedSteps).evaluation_lines(found.phase_share)
        traced = costs.lines if costs else {}
        shares: dict[Frame, float] = defaultdict(float)
        for phase, share in found.phase_share.items():
            weights = {line: cost.by_phase_ns.get(phase, 0) for line, cost in traced.items()}
            sampled = self._sampled(time for time in evaluation.samples(self._stacks) if time.phase == phase)
            # The traced calls miss what an evaluation does once, such as computing a metric at its end.
            once = {line: time_ns for line, time_ns in sampled.items() if costs and line not in traced}
            rest = 1 - sum(once.values()) / max(sum(sampled.values()), 1)
            for part, chosen in ((rest, weights if any(weights.values()) else sampled), (1 - rest, once)):
                for line, weight in chosen.items():
                    shares[line] += share * part * weight / max(sum(chosen.values()), 1e-12)
        self.chains = {line: cost.chain for line, cost in traced.items()} | self.chains
        self.evaluation_shares = dict(shares)
        spread_ns = (found.total_us - found.in_steps_us) * 1000 / evidence.process.steps.count
        self._add({line: share * spread_ns for line, share in shares.items()}, "evaluation")
        self.step_ns += spread_ns


def add(evidence: Evidence) -> None:
    process, found = evidence.process, evidence.derived(LoopLines)
    # A comprehension or a lambda is a function of its own, on the line of the function around it.
    by_place = grouped(found.ranked(), lambda line: (line.file, line.line))
    ranked = sorted(by_place.values(), key=lambda frames: -sum(map(found.share, frames)))[:MAX_LINES]
    hotspots = [_hotspot(evidence, found, frames) for frames in ranked]
    process.hotspots = [hotspot for hotspot in hotspots if hotspot.share >= _MIN_SHARE] or None
    if process.evaluation:
        shares = sorted(found.evaluation_shares.items(), key=lambda item: -item[1])[: evaluation.MAX_LINES]
        process.evaluation.lines = [
            LineShare(location=location(line), share=round(share, 4))
            for line, share in shares
            if share >= _MIN_SHARE
        ]
    if evidence.has("traced"):
        spent_ns = added(pair for cost in found.traced.values() for pair in cost.by_module_ns.items())
        process.module_classes = [
            ModuleClass(
                kind=kind,
                calls=evidence.window.steps[0].module_calls.get(kind, 0),
                share=round(min(time_ns * found.weight / found.step_ns, 1), 4),
            )
            for kind, time_ns in sorted(spent_ns.items(), key=lambda item: -item[1])[:_MAX_CLASSES]
        ] or None


def _hotspot(evidence: Evidence, found: LoopLines, frames: list[Frame]) -> Hotspot:
    """The frames are those of one line, the costliest first."""
    line = frames[0]
    hotspot = Hotspot(
        location=location(line),
        source=sources.text(line) if evidence.stores_source else None,
        share=round(min(sum(map(found.share, frames)), 1), 4),
        python_us=None,
        operator_us=None,
        backward_us=None,
        device_us=None,
        phase=found.by_phase_ns[line].most_common(1)[0][0],
    )
    if costs := [found.traced[frame] for frame in frames if frame in found.traced]:
        hotspot.python_us = _sum_us(cost.python_ns for cost in costs)
        hotspot.operator_us = _sum_us(cost.operator_ns for cost in costs)
        hotspot.backward_us = _sum_us(cost.backward_ns for cost in costs)
        hotspot.device_us = _sum_us(cost.device_ns for cost in costs) if evidence.work.on_device else None
    return hotspot


def _sum_us(times_ns: Iterable[float]) -> float:
    return round(sum(max(time_ns, 0) for time_ns in times_ns) / 1000, 3)
