"""`padding`: much of each batch is padding."""

from __future__ import annotations

import re

from envprof import units
from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.stacks import Chain
from envprof.analysis.work.calls import Call
from envprof.analysis.work.model import Change
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.store import traced
from envprof.summary.findings import Figure, Finding

_MIN_TRIMMED, _MIN_UNEVEN = 0.25, 0.6
_CALL_NS = 8_000  # of an operator, which shorter inputs do not save


@rule("padding", needs={"traced"}, supersedes=cause.replaces("ignored-positions"))
def find(evidence: Evidence) -> list[Finding]:
    work, found = evidence.work, evidence.window.values.padding
    if found is None:
        return []
    trimmed = 1 - found.longest / found.length
    if trimmed < _MIN_TRIMMED and found.share < _MIN_UNEVEN:
        return []
    kept = 1 - (trimmed if trimmed >= _MIN_TRIMMED else 0.8 * found.share)
    # Attention's scores shrink with the square of the length.
    by_power: dict[int, list[Call]] = {1: [], 2: []}
    for call in work.calls.top:
        shapes = call.inputs.shapes
        has_length = any(size % found.length == 0 for shape in shapes for size in shape if size)
        if has_length and work.call_ns(call) > _CALL_NS and call.node not in work.optimizer_nodes:
            is_square = "attention" in call.name or any(shape.count(found.length) > 1 for shape in shapes)
            by_power[2 if is_square else 1].append(call)
    changes = [Change(calls, 1 - kept**power) for power, calls in by_power.items()]
    remedy = "Pad each batch to its longest row"
    change = cause.in_trainers_terms(
        evidence,
        'pad_sequence(rows, batch_first=True), or padding="longest"',
        transformers="tokenizer(..., padding=False) and data_collator=DataCollatorWithPadding(tokenizer)",
    )
    if trimmed < _MIN_TRIMMED:
        remedy = "Put rows of like length in one batch"
        change = cause.in_trainers_terms(
            evidence, "sorted(rows, key=len)", transformers="TrainingArguments(group_by_length=True)"
        )
    return cause.finding(
        "padding",
        evidence,
        f"{units.percent(found.share)} of the batch is padding, "
        f"with rows of up to {found.longest:,} in {found.length:,} positions",
        work.gain(*changes),
        f"{remedy}, with {change}",
        cause.fix("less-padding", change),
        _line(evidence, found),
        Figure("padding", found.share, "share"),
    )


def _line(evidence: Evidence, found: traced.Padding) -> Chain:
    """Where the length is chosen, if a line that runs in the step names it."""
    length = re.compile(rf"(?<![\w.]){found.length}(?![\w.])")
    running = (
        cost.chain
        for line, cost in evidence.work.lines.items()
        if cost.runs
        and cost.phase in ("data", "other")
        and length.search((sources.text(line) or "").partition("#")[0])
    )
    named = cause.setting_line(evidence, r"padding\s*=\s*[\"']max_length|pad_to_max_length")
    return (
        named
        or next(running, ())
        or cause.setting_line(evidence, rf"(?i)(len|width|pad|seq)\w*\s*=\s*{found.length}\b")
        or found.chain
    )
