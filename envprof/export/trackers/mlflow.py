"""MLflow. A client can write to a run by its id, even after the job has ended it."""

from __future__ import annotations

import time
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric

from envprof.export.series import Point
from envprof.export.trackers import Progress, Report, Setting, Tracker
from envprof.report.metrics import PREFIX


class _Mlflow:
    def __init__(self) -> None:
        self._unsent: list[Point] = []  # kept through an outage

    def send_progress(self, setting: Setting, progress: Progress) -> None:
        self._unsent += progress.take_points()
        if self._unsent:
            _log(setting, self._unsent)
            self._unsent = []

    def send_report(self, setting: Setting, report: Report) -> None:
        _log(setting, [Point(report.steps, time.time(), report.metrics)])
        client, run_id = _reach(setting)
        client.log_text(run_id, report.page, f"{PREFIX}report.html")
        client.log_text(run_id, report.findings, f"{PREFIX}brief.md")


def _reach(setting: Setting) -> tuple[Any, str]:
    assert setting.target
    address, run_id = setting.target
    return MlflowClient(address), run_id


def _log(setting: Setting, points: list[Point]) -> None:
    client, run_id = _reach(setting)
    metrics = [
        Metric(name, value, int(point.time_s * 1000), point.step)
        for point in points
        for name, value in point.metrics.items()
    ]
    client.log_batch(run_id, metrics=metrics, synchronous=True)


def make() -> Tracker:
    return _Mlflow()
