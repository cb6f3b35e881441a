"""`batch-of-one`: the model is called on one sample at a time."""

from __future__ import annotations

import statistics

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import mean, total
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_BATCHED_EFFICIENCY = 0.5
_MAX_SMALL_S = 50e-6  # of a mean product, at the peak rate
_MIN_LOOP_NS = 500 * MS


@rule("batch-of-one", needs={"traced"}, supersedes=cause.replaces("small-operators", "unfused-optimizer"))
def find(evidence: Evidence) -> list[Finding]:
    work, process, batches = evidence.work, evidence.process, evidence.files.batches.batches
    calls = [
        call for call in evidence.window.calls if call.shape and (call.has_backward or not process.evaluation)
    ]
    is_single = bool(calls) and all(len(call.shape) > 1 and call.shape[0] == 1 for call in calls)
    # A server's requests, and the tokens of a generation, come one at a time.
    has_tokens = any(batch.tokens for batch in batches)
    generates = has_tokens and not total(evidence.rows, "backward") and not evidence.loader
    if not is_single or process.serving or generates or evidence.loop_ns < _MIN_LOOP_NS:
        return []
    # With larger batches, what remains for each sample is the arithmetic and the work outside the model.
    cost_ns = mean(evidence.rows, "forward", "backward", "optimizer")
    peak = work.roof.peak(work.settings.dtype) if work.roof else None
    if not peak or not work.matrix_calls:
        return []
    flops = [call.count.flops for call in work.matrix_calls if call.count]
    if statistics.fmean(flops) > _MAX_SMALL_S * peak:  # one large image fills the hardware by itself
        return []
    kept_ns = 1e9 * sum(flops) / peak / _BATCHED_EFFICIENCY / work.steps
    matrices = work.calls.covers(work.matrix_calls)
    others = [
        call
        for call in work.calls.top
        if call.node not in work.optimizer_nodes
        and not matrices[call.node : work.calls.last_descendant[call.node] + 1].any()
    ]
    kept_ns += sum(max(work.call_ns(call) - 5000, 0) for call in others) / work.steps + 0.05 * cost_ns
    trains = any(call.has_backward for call in calls)
    change = cause.in_trainers_terms(
        evidence,
        "DataLoader(..., batch_size=32)" if evidence.loader else "model(torch.cat(samples))",
        transformers="TrainingArguments(per_device_train_batch_size=32)",
    )
    return cause.finding(
        "batch-of-one",
        evidence,
        f"{calls[0].kind} is called on one sample at a time",
        work.step_gain(cost_ns, cost_ns - kept_ns),
        f"Give it batches, as with {change}",
        cause.fix("larger-batch", change, changes_results=trains and len(calls) == 1),
        cause.setting_line(evidence, r"batch_size\s*=\s*1\b") or calls[0].chain,
        warns_from=1.5,
    )
