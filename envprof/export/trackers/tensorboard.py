"""TensorBoard: event files in the run folder."""

from __future__ import annotations

import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from envprof.export.series import Point
from envprof.export.trackers import Progress, Report, Setting, Tracker
from envprof.report.metrics import PREFIX
from envprof.store import files


class _TensorBoard:
    def __init__(self) -> None:
        self._writer: Any = None

    def send_progress(self, setting: Setting, progress: Progress) -> None:
        self._write(setting, [_event(point) for point in progress.take_points()])

    def send_report(self, setting: Setting, report: Report) -> None:
        event = _event(Point(report.steps, time.time(), report.metrics))
        event.summary.value.add(
            tag=f"{PREFIX}brief",
            metadata=create_summary_metadata(None, None),
            tensor=TensorProto(dtype="DT_STRING", string_val=[report.findings.encode()]),
        )
        self._write(setting, [event])

    def _write(self, setting: Setting, events: list[Any]) -> None:
        folder = setting.folder / "tensorboard"
        if self._writer is None or self._writer.get_logdir() != str(folder):
            files.make_folder(folder)  # without its parents, so that a run that was deleted stays deleted
            self._writer = EventFileWriter(str(folder))
        for event in events:
            self._writer.add_event(event)
        self._writer.flush()


def _event(point: Point) -> Any:
    values = [Summary.Value(tag=name, simple_value=value) for name, value in point.metrics.items()]
    return Event(wall_time=point.time_s, step=point.step, summary=Summary(value=values))


def make() -> Tracker:
    return _TensorBoard()
