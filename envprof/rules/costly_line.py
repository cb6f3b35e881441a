"""`costly-line`: one line outside the model takes a third of the loop, whether it works on tensors or not."""

from __future__ import annotations

from envprof import units
from envprof.analysis import sources, traced_steps
from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import total
from envprof.analysis.stacks import Stacks, tidy
from envprof.analysis.steps import count
from envprof.rules import wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_SHARE = 1 / 3
_MIN_NS, _MIN_TOTAL_NS = 1.5 * MS, 200 * MS


@rule("costly-line", needs={"few_steps"}, host_time=True, peer_wait="host")
def find(evidence: Evidence) -> list[Finding]:
    if not total(evidence.rows, "forward"):  # with no module, nothing tells the model from the rest
        return []
    loop, stacks, found = evidence.derived(LoopLines), evidence.derived(Stacks), []
    # What runs once in many steps has the rules `stall` and `evaluation`.
    steady_ns = traced_steps.steady_ns(evidence.rows)
    for line in loop.ranked()[:2]:
        cost, chain = loop.traced.get(line), loop.chains.get(line, ())
        outside_ns = sum(loop.by_phase_ns[line][phase] for phase in evidence.step_code_phases)
        is_in_graph = cost is not None and (
            cost.backward_ns > 0 or not cost.runs or "step(" in (sources.text(line) or "")
        )
        if cost is None and (stacks.holds_model(chain) or evidence.idle):
            continue
        line_ns = min(outside_ns, evidence.work.line_ns(cost) if cost else steady_ns["other"])
        share = line_ns / loop.step_ns
        is_small = line_ns < _MIN_NS or line_ns * count(evidence.rows) < _MIN_TOTAL_NS
        if is_in_graph or is_small or share < _MIN_SHARE:
            continue
        figures = [wording.time_figure("in a step", line_ns)]
        figures += [wording.time_figure("in operators", cost.operator_ns)] if cost else []
        remedy = "Make it cheaper, do it less often, or do it ahead in a DataLoader worker"
        if cost and cost.device_ns > line_ns / 2:
            remedy = "Its kernels take that time; make them cheaper, or run them less often"
        message = f"One line outside the model takes {units.percent(share)} of the loop: "
        message += f"{wording.duration(line_ns)} a step"
        advice = f"{remedy}: {wording.gain(share)}."
        found.append(wording.finding("costly-line", message, advice, share, figures, chain=tidy(chain)))
    return found
