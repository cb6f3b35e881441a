"""Where the page's links lead: to a process, to a line of source, or to a trace file."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from urllib.parse import quote

from envprof.report import outline
from envprof.summary.findings import Location
from envprof.summary.run import Process, Summary


class Links:
    def __init__(self, summary: Summary, shown: Sequence[Process], root: str) -> None:
        """The `shown` processes have their own sections. `root` is as for `run.render`."""
        self._root, self._shown = root, shown
        self._ranks = outline.by_rank(summary)
        self._rows = {id(process): f"process-{number}" for number, process in enumerate(summary.processes)}
        self._prefixes = {
            id(process): f"p{number}-" if number else "" for number, process in enumerate(shown)
        }
        # Each row in the table of processes has an anchor, and may link to the process's sections.
        self.process_rows = [(self._rows[id(each)], self.to_sections(each)) for each in summary.processes]

    def prefix(self, process: Process) -> str:
        """Returns the prefix of the anchors in the process's sections."""
        return self._prefixes[id(process)]

    def to_sections(self, process: Process) -> str | None:
        return f"#{self.prefix(process)}process" if id(process) in self._prefixes else None

    def to_rank(self, rank: int | None) -> str | None:
        """Links to the rank's sections, or else to its row in the table of processes."""
        if rank is None or (process := self._ranks.get(rank)) is None:
            return None
        return self.to_sections(process) or f"#{self._rows[id(process)]}"

    def line_anchor(self, process: Process, file_number: int, line: int) -> str:
        return f"{self.prefix(process)}source-{file_number}-{line}"

    def to_line(self, location: Location, process: Process) -> str | None:
        for number, source in enumerate(process.charts.source if process.charts else ()):
            if source.file == location.file and location.line in source.lines:
                return f"#{self.line_anchor(process, number, location.line)}"
        return None

    def to_line_of_rank(self, location: Location, rank: int | None) -> str | None:
        """Links to the line in that rank's source, or else in the first process that shows it."""
        own_first = sorted(self._shown, key=lambda process: process.rank != rank)
        return next(filter(None, (self.to_line(location, process) for process in own_first)), None)

    def to_file(self, path: str) -> str:
        """Always links to a local file, even if the path looks like a URL."""
        address = quote(posixpath.normpath(posixpath.join(self._root, path)), errors="backslashreplace")
        return f"file:///{address.lstrip('/')}" if address.startswith("/") else f"./{address}"
