"""The user's source around the lines that a summary names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from envprof.analysis import sources
from envprof.messages import storable
from envprof.summary.charts import SourceFile
from envprof.summary.findings import Finding, Location
from envprof.summary.run import Process

MAX_LINES = 300
MAX_FILES = 12
_CONTEXT = 3  # lines on each side
_MAX_CHARS = 200
_SLACK_S = 2  # the system tells a process's start only roughly


def source_files(process: Process, findings: Sequence[Finding]) -> list[SourceFile]:
    """The files, ordered by their most important lines. The least important lines may not fit."""
    texts: dict[str, list[str]] = {}
    shown: dict[str, set[int]] = {}
    for place in _named(process, findings):
        if place.file not in texts:
            texts[place.file] = sources.lines_of(place.file)
        length = len(texts[place.file])
        if not 0 < place.line <= length or (place.file not in shown and len(shown) == MAX_FILES):
            continue
        around = range(max(place.line - _CONTEXT, 1), min(place.line + _CONTEXT, length) + 1)
        new = set(around) - shown.get(place.file, set())
        if sum(map(len, shown.values())) + len(new) <= MAX_LINES:
            shown.setdefault(place.file, set()).update(new)
    return [
        SourceFile(
            file=file,
            lines={number: _text(texts[file][number - 1]) for number in sorted(numbers)},
            changed=_has_changed(file, process),
        )
        for file, numbers in shown.items()
    ]


def _named(process: Process, findings: Sequence[Finding]) -> Iterator[Location]:
    live = process.live
    yield from (finding.location for finding in findings if finding.location)
    # The findings across ranks are made later, from these lines.
    for thread in live.hang.threads[:1] if live and live.hang else ():
        yield from reversed(thread.chain)
    chains = [line.chain for line in (live.pace.lines if live and live.pace else ()) if line.chain]
    yield from (chain[-1] for chain in chains)
    yield from (spot.location for spot in process.hotspots or ())
    yield from (call for chain in [*(finding.chain for finding in findings), *chains] for call in chain)
    yield from (line.location for line in (process.evaluation.lines if process.evaluation else ()))
    yield from (line.location for line in (process.memory_by_kind.lines if process.memory_by_kind else ()))


def _text(line: str) -> str:
    line = line.expandtabs(4).rstrip()
    return storable(line if len(line) <= _MAX_CHARS else line[: _MAX_CHARS - 3] + "...")


def _has_changed(file: str, process: Process) -> bool:
    try:
        return process.started_us is not None and os.path.getmtime(file) > process.started_us / 1e6 + _SLACK_S
    except (OSError, ValueError):  # a notebook's cell has no file
        return False
