"""`row-by-row`: a DataLoader fetches rows of tensors in memory one by one, and stacks them again."""

from __future__ import annotations

from envprof.analysis.evidence import Evidence
from envprof.analysis.hotspots import LoopLines
from envprof.analysis.rows import total
from envprof.analysis.steps import count
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MAX_ROW_NS = 40_000  # indexing and stacking takes less
_MIN_BATCH = 32
_SAVED = 0.93


@rule(
    "row-by-row", needs={"few_steps"}, host_time=True, supersedes=cause.replaces("input-bound", "gc-pauses")
)
def find(evidence: Evidence) -> list[Finding]:
    loader, rows = evidence.loader, evidence.rows
    if loader is None or not loader.in_memory or (loader.batch_size or 0) < _MIN_BATCH or not loader.steps:
        return []
    data_ns = total(rows, "data") / count(rows)
    row_ns = (
        data_ns * max(loader.workers, 1) * loader.steps / max(loader.fetches, 1) / (loader.batch_size or 1)
    )
    loop = evidence.derived(LoopLines)
    # A dataset that does more than index, such as augmenting, has costly operators on lines of its own.
    own = [cost for line, cost in loop.traced.items() if cost.phase == "data" and line not in loader.chain]
    if (
        row_ns > _MAX_ROW_NS
        or sum(cost.runs for cost in own) > 4 * (loader.batch_size or 1) * loader.fetches / loader.steps
    ):
        return []
    change = "for rows in torch.randperm(len(x)).split(batch_size): x[rows], y[rows]"
    return cause.finding(
        "row-by-row",
        evidence,
        f"The DataLoader fetches and stacks {loader.batch_size:,} rows one by one, though they are in memory",
        cause.loop_gain(evidence, data_ns, _SAVED * data_ns, ["data"]),
        f"Index whole batches: `{change}`. More workers would not help",
        cause.fix("index-batches", change),
        loader.chain,
        wording.time_figure("for each row", row_ns),
        warns_from=1.5,
    )
