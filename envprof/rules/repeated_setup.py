"""`repeated-setup`: modules are built, weights are loaded or hooks are added in every step."""

from __future__ import annotations

import itertools

from envprof import units
from envprof.analysis import sources
from envprof.analysis.evidence import Evidence
from envprof.analysis.rows import mean, median
from envprof.analysis.stacks import heaviest
from envprof.rules import cause
from envprof.rules.registry import rule
from envprof.store import traced
from envprof.summary.findings import Finding

_SETTING_UP = "uniform normal copy fill zero zeros ones empty to clone erfinv set".split()  # noqa: SIM905
_WORDS = {
    "build": ("Modules are built in every step", "Build them once, before the loop"),
    "load": ("Weights are loaded in every step", "Load them once, before the loop"),
}


def _explains(found: Finding, other: Finding) -> bool:
    """Hooks slow the steps down wherever they run."""
    test = cause.replaces("slowdown") if found.subject == "hook" else cause.explains("gc-pauses")
    return test(found, other)


@rule("repeated-setup", needs={"traced"}, supersedes=_explains)
def find(evidence: Evidence) -> list[Finding]:
    return [*_done_again(evidence), *_hooks(evidence)]


def _in_every_step(window: traced.TracedWindow, act: str) -> dict[int, int]:
    """The lines that do `act` in every traced step, each with its number of calls in the first."""
    steps = [step for step in window.steps if step.is_whole] or window.steps[:1]
    each = [{found.line: found.calls for found in step.acts if found.act == act} for step in steps]
    return {line: calls for line, calls in each[0].items() if all(line in other for other in each)}


def _done_again(evidence: Evidence) -> list[Finding]:
    work, window = evidence.work, evidence.window
    acts = {}
    for act in _WORDS:
        for line in _in_every_step(window, act):
            # The line that matters calls the constructor. A dataset may well load a file for each item.
            outer = tuple(itertools.takewhile(lambda f: f.function != "__init__", window.chains[line]))
            cost = work.lines.get(outer[-1]) if outer else None
            if cost and (act == "build" or cost.phase != "data"):
                acts[outer] = act
    spent_ns = {}
    for chain in acts:
        costs = work.lines_below(chain[-1])
        using = [
            call
            for call in work.calls.computing
            if chain[-1] in call.chain and call.module and call.base_name not in _SETTING_UP
        ]
        using_ns = 0 if work.on_device else work.cost_ns(using)
        spent_ns[chain] = max(sum(cost.python_ns + cost.operator_ns for cost in costs) - using_ns, 0)
    if not spent_ns:
        return []
    chain, cost_ns = heaviest(spent_ns), sum(spent_ns.values())
    what, remedy = _WORDS[acts[chain]]
    text = sources.text(chain[-1]) if evidence.stores_source else "this line"
    fix, gain = cause.fix("set-up-once", f"move `{text}` before the loop"), work.host_gain(cost_ns, cost_ns)
    return cause.finding("repeated-setup", evidence, what, gain, remedy, fix, chain, subject=acts[chain])


def _hooks(evidence: Evidence) -> list[Finding]:
    """Each hook that stays is called in all later steps, so the cost is the steps' growth."""
    window, rows = evidence.window, evidence.rows
    added_hooks = _in_every_step(window, "hook")
    if (kept := sum(added_hooks.values()) - sum(_in_every_step(window, "unhook").values())) <= 0:
        return []
    growth_ns = mean(rows) - median(rows[:5], "duration")
    return cause.finding(
        "repeated-setup",
        evidence,
        f"Each step adds {units.counted(kept, 'hook')}, and none is removed",
        evidence.work.host_gain(growth_ns, growth_ns),
        "Register them once, before the loop, or remove each after its use",
        cause.fix("set-up-once", "handle.remove()"),
        window.chains[heaviest(added_hooks)],
        subject="hook",
    )
