"""`gc-pauses`: Python's garbage collector holds the job up."""

from __future__ import annotations

import numpy as np

from envprof.analysis.evidence import MS, Evidence
from envprof.analysis.rows import each, total
from envprof.analysis.stacks import Stacks, added, heaviest, main_line
from envprof.rules import cause, wording
from envprof.rules.registry import rule
from envprof.summary.findings import Finding

_MIN_SHARE = 0.1
_MIN_TOTAL_NS = 200 * MS
_EXCUSED = 2  # every job has a full collection or two after its imports


@rule("gc-pauses", needs={"steps"}, host_time=True, supersedes=cause.replaces("costly-line"))
def find(evidence: Evidence) -> list[Finding]:
    stacks = evidence.derived(Stacks)
    paused_ns = evidence.lost_in_each_ns(evidence.rows, each(evidence.rows, "gc")) * evidence.rows["count"]
    single_ns = np.sort(paused_ns[evidence.rows["count"] == 1])
    total_ns = float(paused_ns.sum())
    repeated_ns = total_ns - float(single_ns[-_EXCUSED:].sum())
    if repeated_ns < _MIN_TOTAL_NS or evidence.share(repeated_ns) < _MIN_SHARE:
        return []
    share = evidence.share(total_ns)
    longest_ns = float(single_ns.max(initial=0))
    # A collection that allocation sets off can strike anywhere; one line is named only if most strike there.
    placed = added((stacks[stack].chain, time_ns) for stack, time_ns in stacks.samples.collecting)
    chain = main_line(placed, max(total(evidence.rows, "gc"), sum(placed.values())) * 1.5)
    advice = "Call gc.freeze() after setting up, or keep fewer Python objects"
    # A sample can come late and miss the call, so one that found it settles the matter.
    if called := {s: ns for s, ns in stacks.samples.collecting if s in stacks.samples.collect_calls}:
        chain = stacks[heaviest(called)].chain
        advice = "Call gc.collect() less often, or not at all"
    return [
        wording.finding(
            "gc-pauses",
            f"Garbage collection {wording.takes(evidence, share)}: "
            f"up to {wording.duration(longest_ns)} in a step",
            wording.with_gain(evidence, advice, share),
            share,
            [wording.time_figure("in all", total_ns), wording.time_figure("most in a step", longest_ns)],
            chain=() if stacks.holds_model(chain) else chain,
        )
    ]
