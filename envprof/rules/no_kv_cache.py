"""`no-kv-cache`: generation runs the whole prefix through the model again for each new token."""

from __future__ import annotations

import itertools

from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import mean, median, total
from envprof.analysis.stacks import Stacks
from envprof.analysis.steps import count
from envprof.analysis.work.model import gain_of
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_CALLS = 8
_MIN_GROWING = 0.8


def _explains(found: Finding, other: Finding) -> bool:
    return other.id in ("slowdown", "batch-of-one", "unfused-attention") or (
        other.id == "memory-growth" and other.severity == "info"
    )


@rule("no-kv-cache", needs={"few_steps"}, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    calls = evidence.window.calls if evidence.has("traced") else []
    batches = [batch for batch in evidence.files.batches.batches if batch.tokens]
    rows = evidence.rows
    if not total(rows, "backward") and _grow([(batch.shape, batch.step) for batch in batches[:32]]):
        # With a cache, each step would cost about what the shortest prefix does, or less.
        longest, chain = max(batch.shape[1] for batch in batches), calls[0].chain if calls else ()
        forward_ns, first_ns = mean(rows, "forward"), median(rows[:_MIN_CALLS], "forward")
        weight = sum(each.weight for each in batches)
        mean_length = sum(each.shape[1] * each.weight for each in batches) / weight
        first_length = batches[min(_MIN_CALLS, len(batches) - 1)].shape[1]
        slope_ns = (forward_ns - first_ns) / max(mean_length - first_length, 1)
        saved_ns = forward_ns - min(max(first_ns - slope_ns * first_length, 0.4 * first_ns), first_ns)
    else:
        generating = [call for call in calls if not call.builds_graph and len(call.shape) == 2]
        if not _grow([(call.shape, number) for number, call in enumerate(generating)]):
            return []
        longest, chain = generating[-1].shape[1], generating[0].chain
        costs = evidence.work.lines_below(chain[-1]) if chain else []
        forward_ns = sum(cost.by_phase_ns.get("forward", 0) for cost in costs)
        saved_ns = 0.6 * forward_ns
    users_chain = [frame for frame in chain if evidence.derived(Stacks).is_users(frame.file)]
    change = "model(ids[:, -1:], past_key_values=cache), or generate(use_cache=True)"
    return cause.finding(
        "no-kv-cache",
        evidence,
        f"Generation runs the whole prefix again for each token, up to {longest:,} positions",
        gain_of(forward_ns, saved_ns, mean(rows), count(rows)),
        f"Keep the keys and values, and pass only the new token: {change}",
        cause.fix("kv-cache", change),
        cause.setting_line(evidence, r"use_cache\s*=\s*False") or users_chain or chain,
    )


def _grow(shapes: list[tuple[list[int], int]]) -> bool:
    """Whether the inputs, each with its number, get longer by one position a call."""
    pairs = list(itertools.pairwise(shapes))
    growing = sum(after[0][1] - before[0][1] == after[1] - before[1] for before, after in pairs)
    return len(pairs) >= _MIN_CALLS and growing >= _MIN_GROWING * len(pairs)
