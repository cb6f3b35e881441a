"""Runs the rules, and merges and orders their findings. A false alarm is worse than a miss."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from envprof.analysis import memory_course
from envprof.analysis.evidence import Evidence
from envprof.messages import Message, cause
from envprof.rules import peer_waits
from envprof.rules.registry import RULES, Rule
from envprof.summary.findings import Checkup, Finding
from envprof.summary.run import Summary

_MAX_SEGMENTS = 8
_MIN_SHARE = 0.05

# Importing a rule's file registers the rule.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    importlib.import_module(f"{__package__}.{_module.name}")


def judge_process(evidence: Evidence) -> list[Finding]:
    """The findings for one process. A rule that fails leaves a message in the process instead."""
    process = evidence.process
    found = _run([rule for rule in RULES.values() if "ranks" not in rule.needs], evidence, process.messages)
    return merged(replace(finding, rank=process.rank) for finding in found)


def judge_ranks(summary: Summary) -> list[Finding]:
    """The run's findings. `summary.findings` holds those of its processes."""
    evidence = Evidence(summary.processes[0], run=summary)
    found = _run([rule for rule in RULES.values() if "ranks" in rule.needs], evidence, summary.messages)
    straggler = next((finding for finding in found if finding.id == "straggler"), None)
    return merged([*peer_waits.without_peer_waits(summary.findings, evidence.ranks, straggler), *found])


def checkup(evidence: Evidence) -> Checkup:
    course = memory_course.on_host(evidence)
    trend = course.trend if course else None
    return Checkup(
        enough_steps=evidence.enough_steps, memory_trend=trend, device_idle_share=evidence.idle_share
    )


def _run(rules: list[Rule], evidence: Evidence, messages: list[Message]) -> list[Finding]:
    found: list[Finding] = []
    for rule in rules:
        try:
            found += list(_apply(rule, evidence))
        except Exception as error:
            messages.append(
                Message("rule-failed", f"the rule {rule.id} failed ({cause(error)}), so it found nothing.")
            )
    return [finding for finding in found if not any(_supersedes(other, finding) for other in found)]


def _apply(rule: Rule, evidence: Evidence) -> Iterator[Finding]:
    if not all(map(evidence.has, rule.needs)):
        return
    has_segments = rule.per_segment and evidence.has_several_models
    for finding in _in_segments(rule, evidence) if has_segments else rule.find(evidence):
        if rule.host_time and evidence.idle_is_unknown:
            doubt = "The device's idle time is unknown: if it was busy meanwhile, this costs nothing."
        elif "device" in rule.needs and not evidence.process.steps.count:
            doubt = "No steps are marked, so the trace may include set-up."
        else:
            doubt = None
        yield replace(finding, severity="info", advice=f"{finding.advice} {doubt}") if doubt else finding


def _in_segments(rule: Rule, evidence: Evidence) -> Iterable[Finding]:
    """Judges the costliest segments. A fault in several is worded for the first, and adds up their shares."""
    parts = evidence.costliest_segments()[:_MAX_SEGMENTS]
    kept: dict[object, Finding] = {}
    for part in (part for part in parts if all(map(part.has, rule.needs))):
        for finding in rule.find(part):
            where = f" (in the segment from step {int(part.files.steps.rows['index'][0]):,})"
            blank = replace(finding, message=finding.message + where, share=finding.share and 0)
            first = kept.setdefault((finding.location, finding.subject), blank)
            if finding.share:
                first.share = min((first.share or 0) + finding.share * part.loop_ns / evidence.loop_ns, 1)
    return [finding for finding in kept.values() if finding.share is None or finding.share >= _MIN_SHARE]


def _supersedes(finding: Finding, other: Finding) -> bool:
    test = RULES[finding.id].supersedes
    return test is not None and other.id != finding.id and test(finding, other)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Orders by the time at stake. Ranks share the costliest finding for each id, location and subject."""
    kept: dict[object, Finding] = {}
    for number, finding in enumerate(sorted(findings, key=_urgency)):
        key = (finding.id, finding.severity == "info", finding.location, finding.subject)
        first = kept.setdefault(key, replace(finding, other_ranks=list(finding.other_ranks)))
        if finding.rank is not None and first.rank is not None and finding.rank != first.rank:
            first.other_ranks = sorted({*first.other_ranks, finding.rank, *finding.other_ranks})
        elif finding.message != first.message:
            kept[number] = finding
    return list(kept.values())


def _urgency(finding: Finding) -> tuple[int, bool, bool, int, bool, float]:
    # A summary from a later release can hold ids that have no rule here.
    order = RULES[finding.id].order if finding.id in RULES else 0
    informs = finding.severity == "info"
    is_mild = finding.severity != "critical"
    return min(order + 1, 0), informs, is_mild, min(order, 0), informs and order > 0, -(finding.share or 0)
