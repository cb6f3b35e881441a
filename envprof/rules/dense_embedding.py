"""`dense-embedding`: a large embedding gets a dense gradient, though a step uses few of its rows."""

from __future__ import annotations

from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Figure, Finding

_MIN_ROWS_PER_INDEX = 4


@rule(
    "dense-embedding",
    needs={"work"},
    supersedes=cause.replaces("unfused-optimizer", "costly-backward", "costly-line", "python-overhead"),
)
def find(evidence: Evidence) -> list[Finding]:
    work = evidence.work
    if not work.calls.named("embedding_dense_backward", "_embedding_bag_dense_backward"):
        return []
    # A table that is also the output layer's weight needs its dense gradient.
    weights = {call.inputs.shape(1) for call in work.calls.named("linear")}
    lookups = [
        call
        for call in work.calls.named("embedding", "embedding_bag")
        if len(table := call.inputs.shape(0)) == 2
        and table[0] >= _MIN_ROWS_PER_INDEX * call.inputs.elements(1)
        and table not in weights
    ]
    if not lookups:
        return []
    tables = {call.inputs.shape(0) for call in lookups}
    updates = [
        call
        for call in work.calls.top
        if not call.in_backward
        and call.inputs.shape(0) in tables
        and call.base_name not in ("embedding", "embedding_bag")
    ]
    backward = work.calls.backward_of(lookups)
    largest = max(lookups, key=lambda call: call.inputs.elements(0))
    rows, used = largest.inputs.shape(0)[0], largest.inputs.elements(1)
    # A sparse row costs about three dense ones.
    gain = work.gain(Change([*backward, *updates], max(1 - 3 * used / rows, 0.3)))
    if not work.on_device and work.window:  # freeing the gradient is no operator
        freeing_ns = sum(
            cost.python_ns for line, cost in work.lines.items() if "zero_grad" in (sources.text(line) or "")
        )
        gain = work.host_gain(
            gain.share * work.step_ns / work.loop_share + freeing_ns,
            gain.saved_ns / work.run_steps + freeing_ns,
        )
    optimizers = work.window.optimizers if work.window else []
    takes_sparse = bool(optimizers) and all(use.takes_sparse for use in optimizers)
    change = "nn.Embedding(..., sparse=True)"
    if not takes_sparse:
        change += ", with torch.optim.SparseAdam for it"
    return cause.finding(
        "dense-embedding",
        evidence,
        f"An embedding of {rows:,} rows gets a dense gradient, though a call uses at most {used:,}",
        gain,
        f"Use {change}",
        cause.fix("sparse-embedding", change, changes_results=not takes_sparse),
        cause.setting_line(evidence, r"Embedding(Bag)?\(") or largest.chain,
        Figure("table", largest.inputs.elements(0) * largest.inputs.element_bytes, "bytes"),
    )
