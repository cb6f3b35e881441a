"""Weights & Biases. Only the job can write to its run, so the figures go back to it."""

from __future__ import annotations

from envprof.export.trackers import Progress, Report, Setting, Tracker
from envprof.report.metrics import PREFIX
from envprof.store import files


class _Wandb:
    def send_progress(self, setting: Setting, progress: Progress) -> None:
        setting.reply.recent = progress.recent

    def send_report(self, setting: Setting, report: Report) -> None:
        files.write_atomically(setting.mailbox.page, report.page.encode())
        setting.reply.whole_run = {**report.metrics, f"{PREFIX}brief": report.findings}


def make() -> Tracker:
    return _Wandb()
