"""`row-by-row`: a DataLoader fetches rows that are in memory one by one, and stacks them again."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import mean
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MAX_ROW_NS = 40_000  # indexing and stacking takes less
_MAX_LINES_A_ROW = 4
_MIN_BATCH = 32
_MIN_LOOK_UPS = 8  # in a step
_SAVED = 0.98


@rule(
    "row-by-row",
    needs={"few_steps"},
    host_time=True,
    supersedes=cause.replaces("input-bound", "gc-pauses", "python-overhead", "costly-line"),
)
def find(evidence: Evidence) -> list[Finding]:
    return _from_data_frame(evidence) or _from_tensors(evidence)


def _from_tensors(evidence: Evidence) -> list[Finding]:
    loader, rows = evidence.loader, evidence.rows
    if loader is None or not loader.in_memory or (loader.batch_size or 0) < _MIN_BATCH or not loader.steps:
        return []
    data_ns = mean(rows, "data")
    fetched = (loader.batch_size or 1) * loader.fetches / loader.steps
    row_ns = data_ns * max(loader.workers, 1) / max(fetched, 1)
    # A dataset that does more than index, such as augmenting, runs more lines for each row.
    traced = evidence.derived(LoopLines).traced
    runs = sum(
        cost.runs for line, cost in traced.items() if cost.phase == "data" and line not in loader.chain
    )
    if row_ns > _MAX_ROW_NS or runs > _MAX_LINES_A_ROW * fetched:
        return []
    change = "for rows in torch.randperm(len(x)).split(batch_size): x[rows], y[rows]"
    return cause.finding(
        "row-by-row",
        evidence,
        f"The DataLoader fetches and stacks {loader.batch_size:,} rows one by one, though they are in memory",
        cause.loop_gain(evidence, data_ns, _SAVED * data_ns, ["data"]),
        f"More workers would not help. Index whole batches, with `{change}`",
        cause.fix("index-batches", change),
        loader.chain,
        wording.time_figure("for each row", row_ns),
        warns_from=1.5,
    )


def _from_data_frame(evidence: Evidence) -> list[Finding]:
    if not evidence.has("traced"):
        return []
    work, window = evidence.work, evidence.window
    lines = {
        window.chains[act.line][-1]
        for act in window.steps[0].acts
        if act.act == "row" and act.calls >= _MIN_LOOK_UPS
    }
    costs = [work.lines[line] for line in lines if line in work.lines]
    if not costs:
        return []
    cost_ns = sum(cost.host_ns for cost in costs)
    change = "frame.to_numpy(), once, in the dataset's __init__"
    return cause.finding(
        "row-by-row",
        evidence,
        "The dataset looks up each row in a DataFrame",
        cause.loop_gain(evidence, cost_ns, _SAVED * cost_ns, ["data", "other"]),
        f"Index arrays instead: use {change}",
        cause.fix("index-arrays", change),
        max(costs, key=work.line_ns).chain,
    )
