"""What `envprof watch` shows. The job's own text is never read as rich's markup."""

from __future__ import annotations

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.text import Text

from envprof import units
from envprof.analysis.recent import Lag
from envprof.analysis.steps import PHASES
from envprof.export import series
from envprof.messages import printable
from envprof.reader.follow import ProcessState, RunState
from envprof.report import digest, findings
from envprof.report.metrics import PREFIX
from envprof.summary.run import Summary

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.-=+*%#"
_BAR_WIDTH = 30
_MAX_RANKS = 3
_MAX_FINDINGS = 4
_MIN_LAG_SHARE = 0.02  # of a step
_LONG_SILENCE_S, _LONG_SILENCE_STEPS = 5, 3
_COLOURS = {
    "data": "yellow",
    "forward": "blue",
    "backward": "magenta",
    "optimizer": "green",
    "other": "white",
}
_SEVERITIES = {"critical": "bold red", "warning": "bold yellow", "info": "bold"}


def screen(state: RunState, summary: Summary | None, now_s: float, remark: str = "") -> list[Text]:
    """`remark` tells how fresh `summary` is."""
    lead, figures = state.lead, _figures(state, summary)
    start = lead.log.start
    progress = f"{start.script}, {units.counted(lead.steps, 'step')}, {start.device}, {state.status}"
    lines = [_text(f"envprof: {progress}", "bold")]
    if silence := _silence(state, figures, now_s):
        lines[0].append(f", {silence}", "bold red")
    lines += _titled("rate", [_rates(figures)])
    if "step/median_ms" in figures:
        table = lead.table()
        lines += _titled("step", [f"{_times(figures)}  (of the last {len(table.rows)})"])
        lines += _titled("", [_sparkline((table.typical["duration_ns"] / table.typical["count"]).tolist())])
    lines += _titled("phases", list(_phase_bars(figures)))
    lines += _titled("memory", [_memory(figures)])
    lines += _titled("ranks", list(_ranks(state)))
    lines += [Text(), _text(f"Findings so far: {remark}" if remark else "Findings", "bold")]
    if summary:
        lines += _findings(summary)
    if state.status != "running":
        lines += _titled("next", [f"envprof report {shlex.quote(str(lead.folder.run.path))}"])
    return lines


def fitted(lines: Sequence[Text]) -> Group:
    """Cuts long lines instead of wrapping them, so that no line moves between refreshes."""
    for each in lines:
        each.no_wrap, each.overflow = True, "ellipsis" if _has_blocks() else "crop"
    return Group(*lines)


def line(state: RunState, summary: Summary | None, now_s: float) -> str:
    """Describes the state in one line, for a log."""
    figures = _figures(state, summary)
    shares = sorted(_phase_shares(figures).items(), key=lambda item: -item[1])
    lagging = [f"slowest: rank {process.rank or 0}, {_lag(lag)}" for process, lag in _lagging(state)[:1]]
    parts = [
        units.counted(state.lead.steps, "step"),
        _silence(state, figures, now_s),
        _rates(figures),
        _times(figures),
        " ".join(f"{phase} {units.percent(share)}" for phase, share in shares),
        _memory(figures),
        *lagging,
    ]
    return printable("; ".join(filter(None, parts)))


def news(summary: Summary | None, failure: str | None) -> dict[object, list[str]]:
    """Returns the lines of each finding, under a key that stays the same while its figures change."""
    found: dict[object, list[str]] = {}
    if failure:
        found[failure] = [printable(f"the analysis failed ({failure})")]
    if summary:
        for each in summary.findings:
            key = (each.id, each.severity, each.location, each.subject)
            found[key] = [printable(text) for text in findings.lines(each, summary)]
    return found


def _figures(state: RunState, summary: Summary | None) -> dict[str, float]:
    rows = state.lead.table().typical
    found = series.figures(rows, summary) if len(rows) else {}
    return {name.removeprefix(PREFIX): value for name, value in found.items()}


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _titled(title: str, contents: Sequence[str | Text]) -> list[Text]:
    shown = [content if isinstance(content, Text) else _text(content) for content in contents if content]
    return [Text.assemble((f"{'' if n else title:8}", "dim"), content) for n, content in enumerate(shown)]


def _silence(state: RunState, figures: dict[str, float], now_s: float) -> str:
    if state.status != "running" or state.stepped_s is None:
        return ""
    usual_s, waited_s = figures.get("step/mean_ms", 0) / 1000, now_s - state.stepped_s
    is_long = waited_s > max(_LONG_SILENCE_S, _LONG_SILENCE_STEPS * usual_s)
    return f"no step for {units.duration(waited_s * 1e6)}" if is_long else ""


def _rates(figures: dict[str, float]) -> str:
    rates = {unit: figures.get(f"{unit}_per_s") for unit in ("samples", "tokens")}
    rates["steps"] = 1000 / mean_ms if (mean_ms := figures.get("step/mean_ms")) else None
    parts = [f"{units.rate(rate)} {unit}/s" for unit, rate in rates.items() if rate]
    if "mfu" in figures:
        parts.append(f"MFU {units.percent(figures['mfu'])}")
    return ", ".join(parts)


def _times(figures: dict[str, float]) -> str:
    known = {name: figures[key] for name in ("median", "p95", "max") if (key := f"step/{name}_ms") in figures}
    return ", ".join(f"{name} {units.duration(time_ms * 1000)}" for name, time_ms in known.items())


def _memory(figures: dict[str, float]) -> str:
    kinds = {"host": "host", "device_allocated": "device", "device_reserved": "device reserved"}
    known = {name: figures[key] for kind, name in kinds.items() if (key := f"memory/{kind}_bytes") in figures}
    return ", ".join(f"{name} {units.size(size_bytes)}" for name, size_bytes in known.items())


def _has_blocks() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")


def _sparkline(durations: Sequence[float]) -> Text:
    """The oldest step comes first. Heights start at zero, so that noise does not look like a change."""
    blocks, longest = _BLOCKS if _has_blocks() else _ASCII_BLOCKS, max(max(durations), 1)
    heights = (round(max(each, 0) / longest * (len(blocks) - 1)) for each in durations)
    return Text("".join(blocks[height] for height in heights), "cyan")


def _phase_shares(figures: dict[str, float]) -> dict[str, float]:
    times_ms = {phase: figures.get(f"phase/{phase}_ms", 0) for phase in (*PHASES, "other")}
    return {phase: time_ms / figures["step/mean_ms"] for phase, time_ms in times_ms.items() if time_ms > 0}


def _phase_bars(figures: dict[str, float]) -> Iterator[Text]:
    for phase, share in _phase_shares(figures).items():
        time = units.duration(figures[f"phase/{phase}_ms"] * 1000)
        bar = ("█" if _has_blocks() else "#") * round(min(share, 1) * _BAR_WIDTH)
        label = f"{phase:10}{time:>8}{units.percent(share):>5}"
        yield Text.assemble(label, (f" {bar}".rstrip(), _COLOURS[phase]))


def _lagging(state: RunState) -> list[tuple[ProcessState, Lag]]:
    return [(each, lag) for each, lag in state.slowest() if lag.excess_us > _MIN_LAG_SHARE * lag.step_us]


def _lag(lag: Lag) -> str:
    where = "a step" if lag.part == "step" else f"in {lag.part}"
    return f"{units.duration(lag.excess_us)} more {where} than the median rank"


def _ranks(state: RunState) -> Iterator[str]:
    missing = state.missing_ranks
    if len(state.ranks) < 2 and not missing:
        return
    parts: list[str] = []
    for status, number in Counter(process.status for process in state.ranks).most_common():
        ranks = [process.rank or 0 for process in state.ranks if process.status == status]
        # The commonest status comes first, and its ranks are not listed.
        parts.append(f"{number:,} {status} ({units.spans(ranks)})" if parts else f"{number:,} {status}")
    if missing:
        parts.append(f"{len(missing):,} missing ({units.spans(missing)})")
    yield f"{', '.join(parts)}; the figures above are rank {state.lead.rank or 0}'s, and the rates all ranks'"
    for process, lag in _lagging(state)[:_MAX_RANKS]:
        yield f"rank {process.rank or 0} on {process.log.start.host}: {_lag(lag)}"


def _findings(summary: Summary) -> Iterator[Text]:
    if verdict := findings.all_clear(summary):
        yield _text(verdict)
    for finding in summary.findings[:_MAX_FINDINGS]:
        heading, *details = findings.lines(finding, summary)
        yield _text(heading, _SEVERITIES[finding.severity])
        yield from map(_text, details)
    if (more := len(summary.findings) - _MAX_FINDINGS) > 0:
        yield _text(f"{more:,} more in the report")
    yield from _titled("note", digest.notes(summary))
