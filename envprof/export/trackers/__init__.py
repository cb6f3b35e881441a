"""What a tracker is given. Each has a file here with its name, whose `make()` returns a `Tracker`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from envprof.export.mailbox import Mailbox, Reply
from envprof.export.series import Point
from envprof.reader.follow import RunState
from envprof.report.metrics import Metrics
from envprof.summary.findings import Finding


class Setting(NamedTuple):
    folder: Path  # for its files
    target: tuple[str, str] | None
    mailbox: Mailbox
    reply: Reply  # the job gets it after each call


class Progress(NamedTuple):
    state: RunState
    recent: Metrics  # of the latest steps
    findings: list[Finding]
    take_points: Callable[[], list[Point]]  # those that it has not yet taken


class Report(NamedTuple):
    steps: int
    metrics: Metrics  # of the whole run
    findings: str  # Markdown
    page: str


class Tracker(Protocol):
    def send_progress(self, setting: Setting, progress: Progress) -> None:
        """Called every few seconds, and before each report."""

    def send_report(self, setting: Setting, report: Report) -> None:
        """Called when the job has ended, or is about to end its run in the tracker."""
