"""The summary of about ten lines that a job prints as it ends."""

from __future__ import annotations

import shlex
from collections.abc import Collection

from envprof import units
from envprof.messages import Message, printable
from envprof.report import findings, overview
from envprof.summary.run import Process, Summary
from envprof.summary.trials import FIX_IDS

_MAX_MESSAGES = 4
_MAX_FINDINGS = 3
_LARGE_COST_US, _LARGE_COST_SHARE = 2e6, 0.05


def render(summary: Summary, *, saved: str, said: Collection[Message] = ()) -> str:
    """`said` are messages that the user has already seen."""
    process = overview.lead(summary)
    facts = [fact for fact in overview.facts(process) if fact[0] != "cost" or _costs_much(process)]
    facts += _processes(summary)
    new = [message for message in overview.messages(summary) if message not in said]
    facts += [("note", f"{printable(message.text)} [{message.id}]") for message in new[:_MAX_MESSAGES]]
    if len(new) > _MAX_MESSAGES:
        facts.append(("note", f"{len(new) - _MAX_MESSAGES} more in the report"))
    lines = [f"envprof: {overview.headline(process, summary.throughput)}", *_verdict(summary)]
    lines += overview.fact_lines(facts)
    return "".join(printable(line) + "\n" for line in [*lines, f"saved   {saved}"])


def _costs_much(process: Process) -> bool:
    wall = process.wall
    return wall is None or wall.envprof_us >= max(_LARGE_COST_US, _LARGE_COST_SHARE * wall.total_us)


def _verdict(summary: Summary) -> list[str]:
    """Shows the first finding in full, and the next few in one line each."""
    lines = list(filter(None, [findings.all_clear(summary)]))
    for number, finding in enumerate(summary.findings[:_MAX_FINDINGS]):
        heading, *details = findings.lines(finding, summary)
        if number == 0:
            lines += [heading, *details]
            hint = f" Check with: envprof tune -- {_command(summary)}"
        else:
            lines.append(heading + (f", at {findings.place(finding.location)}" if finding.location else ""))
            hint = " (envprof tune can try the fix)"
        if finding.fix and finding.fix.id in FIX_IDS:
            lines[-1] += hint
    if (more := len(summary.findings) - _MAX_FINDINGS) > 0:
        lines[-1] += f" (+{more} more in the report)"
    return lines


def _command(summary: Summary) -> str:
    script = overview.lead(summary).script or ""
    is_plain = script.endswith(".py") and len(summary.processes) == 1
    return f"python {shlex.quote(script)}" if is_plain else "COMMAND"


def _processes(summary: Summary) -> list[tuple[str, str]]:
    if len(summary.processes) < 2 and not summary.missing_ranks:
        return []
    parts = [units.counted(len(summary.processes), "process", "processes")]
    if summary.missing_ranks:
        parts.append(f"missing ranks {units.spans(summary.missing_ranks)}")
    return [("run", "; ".join([*parts, f"above: {overview.label(overview.lead(summary))}"]))]
