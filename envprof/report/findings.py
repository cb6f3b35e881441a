"""Findings in words, shared by every format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from envprof import units
from envprof.summary.findings import Figure, Finding, Location
from envprof.summary.run import Process, Summary

_MAX_CALLS = 3
_BUSY_DEVICE_IDLES = 0.05
_NEAR_PEAK = 0.5
_NEXT = {
    "data": "try more DataLoader workers, or prepare the data once",
    "forward": "try a larger batch, torch.compile or lower precision",
    "backward": "try a larger batch, torch.compile or lower precision",
    "near peak": "the hardware is well used, so try lower precision or a smaller model",
    "optimizer": "try a larger batch, so that there are fewer updates",
    "evaluation": "try evaluating less often",
    "other": "try doing that less often, or on whole batches",
}
_MARKS = {"critical": "!", "warning": "!", "info": "i"}
_FORMATS: dict[str, Callable[[float], str]] = {
    "us": units.duration,
    "bytes": units.size,
    "share": units.percent,
    "count": lambda value: f"{round(value, 1):,.1f}".removesuffix(".0"),
}


def file_name(path: str) -> str:
    """Keeps the folder of `__init__.py` and `__main__.py`, because the name alone is ambiguous."""
    folder, name = os.path.split(path)
    return f"{os.path.basename(folder)}/{name}" if folder and name in ("__init__.py", "__main__.py") else name


def file_line(location: Location) -> str:
    return f"{file_name(location.file)}:{location.line}"


def place(location: Location) -> str:
    """Formats a location as `upload (train.py:13)`, or as `train.py:13` outside any function."""
    line = file_line(location)
    return line if location.function == "<module>" else f"{location.function} ({line})"


def chain(finding: Finding) -> list[Location]:
    """Returns the calls that lead to the finding's line, without the script's call of its `main`."""
    found = finding.chain or list(filter(None, [finding.location]))
    return found[1:] if [call.function for call in found[:2]] == ["<module>", "main"] else found


def calls(finding: Finding) -> str:
    """Formats the last few calls of the chain. The result is empty if the finding has no line."""
    return " > ".join(map(place, chain(finding)[-_MAX_CALLS:]))


def figure_text(figure: Figure) -> str:
    return _FORMATS[figure.unit](figure.value)


def evidence(finding: Finding) -> str:
    return "; ".join(f"{figure.label} {figure_text(figure)}" for figure in finding.evidence)


def ranks(finding: Finding, summary: Summary) -> str:
    """Names the rank that the figures come from and the others affected, unless that is obvious."""
    if finding.rank is None or len(summary.processes) < 2:
        return ""
    others = sorted(set(finding.other_ranks) - {finding.rank})
    if not others and finding.message.startswith(f"Rank {finding.rank} "):
        return ""
    return f"rank {finding.rank}; also {units.spans(others)}" if others else f"rank {finding.rank}"


def ranks_in_brackets(finding: Finding, summary: Summary) -> str:
    whose = ranks(finding, summary)
    return f" ({whose})" if whose else ""


def have_enough_steps(processes: Iterable[Process]) -> bool:
    """Whether any process took enough steps for the rules to judge it."""
    return any(process.checkup and process.checkup.enough_steps for process in processes)


def _is_whole(summary: Summary) -> bool:
    """Whether every rank is there and none has died."""
    return not summary.missing_ranks and all(p.status in ("finished", "running") for p in summary.processes)


def is_healthy(summary: Summary) -> bool:
    judged = have_enough_steps(summary.processes)
    return judged and _is_whole(summary) and all(finding.severity == "info" for finding in summary.findings)


def _device_is_always_busy(summary: Summary) -> bool:
    shares = [p.checkup.device_idle_share for p in summary.processes if p.checkup and p.checkup.enough_steps]
    return all(share is not None and share <= _BUSY_DEVICE_IDLES for share in shares)


def _largest_cost(summary: Summary) -> str | None:
    """Names the costliest line, and the next thing to try."""
    process = next((process for process in summary.processes if process.hotspots), None)
    if process is None or not process.hotspots:
        return None
    top, mfu = process.hotspots[0], process.efficiency.mfu if process.efficiency else None
    advice = _NEXT.get(top.phase or "", _NEXT["other"])
    if top.phase in ("forward", "backward") and mfu is not None and mfu >= _NEAR_PEAK:
        advice = _NEXT["near peak"]
    return f"The largest cost is {file_line(top.location)}, at {units.percent(top.share)}: {advice}."


def all_clear(summary: Summary) -> str | None:
    """Returns the verdict on a run without warnings or critical findings, and otherwise None."""
    if any(finding.severity != "info" for finding in summary.findings):
        return None
    if have_enough_steps(summary.processes):
        if not _is_whole(summary):
            return "None of the known causes was found in the steps that were recorded."
        if _device_is_always_busy(summary):
            return "The device is busy all the time: only less work on it makes this job faster."
        verdict = f"None of the known causes {'calls for a warning' if summary.findings else 'was found'}."
        return " ".join(filter(None, [verdict, _largest_cost(summary)]))
    if not summary.run_id:
        return None if summary.findings else "None of the known causes was found in what a trace can show."
    if any(process.steps.count for process in summary.processes):
        return "Too few steps to tell whether anything is wrong: run about 25 or more."
    return "No steps were seen, so there is no verdict."


def lines(finding: Finding, summary: Summary, *, with_evidence: bool = False) -> list[str]:
    whose = ranks(finding, summary)
    details = [calls(finding), finding.advice]
    if with_evidence:
        details.append(f"{evidence(finding)} [{finding.id}]".lstrip())
    heading = f"{_MARKS[finding.severity]} {finding.message}" + (f" [{whose}]" if whose else "")
    return [heading, *(f"    {detail}" for detail in details if detail)]
