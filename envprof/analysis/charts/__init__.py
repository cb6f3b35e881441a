"""The series and the flame graphs that the page draws."""

from __future__ import annotations

from envprof.analysis.charts.flame import flames
from envprof.analysis.charts.series import step_series
from envprof.analysis.inputs import ProcessFiles
from envprof.summary.charts import Charts
from envprof.summary.run import Process


def add(process: Process, files: ProcessFiles) -> None:
    process.charts = Charts(
        steps=step_series(files.steps.rows), flames=flames(files.samples) if files.samples else []
    )
