"""The series, flame graphs, timeline and source excerpts that the page draws."""

from __future__ import annotations

from collections.abc import Sequence

from envprof.analysis.charts.excerpts import source_files
from envprof.analysis.charts.flame import flames
from envprof.analysis.charts.series import step_series
from envprof.analysis.charts.timeline import MAX_SPANS, timeline
from envprof.analysis.evidence import Evidence
from envprof.analysis.inputs import ProcessFiles
from envprof.analysis.trace.view import TraceView
from envprof.store import traced
from envprof.summary.charts import Charts
from envprof.summary.findings import Finding
from envprof.summary.run import Process

# The process that merges a run reads every rank's timeline, so many ranks get fewer spans each.
_SPANS_IN_A_RUN, _MIN_SPANS = 16_000, 150


def add(process: Process, files: ProcessFiles) -> None:
    process.charts = Charts(
        steps=step_series(files.steps.rows), flames=flames(files.samples) if files.samples else []
    )


def add_timeline(evidence: Evidence, tabled: Sequence[TraceView]) -> None:
    """Draws a traced step, which has lines and modules, or else the last trace in the tables."""
    process = evidence.process
    charts = process.charts = process.charts or Charts()
    most_spans = min(max(_SPANS_IN_A_RUN // (process.world_size or 1), _MIN_SPANS), MAX_SPANS)
    whole = [step.step for step in evidence.window.steps if step.is_whole] if evidence.has("traced") else []
    if whole:
        # envprof inspects the model in the first traced step, which leaves gaps in it.
        charts.timeline = timeline(evidence.work.calls.view, whole[-1], most_spans)
        if charts.timeline:
            charts.timeline.trace = f"{evidence.window.name}/{traced.TRACE_FILE}"
    elif tabled:
        charts.timeline = timeline(tabled[-1], None, most_spans)


def add_for_trace(process: Process, view: TraceView) -> None:
    """For a trace that envprof did not record."""
    if found := timeline(view):
        process.charts = Charts(timeline=found)


def add_source(evidence: Evidence, findings: Sequence[Finding]) -> None:
    process = evidence.process
    if process.charts and evidence.stores_source:
        process.charts.source = source_files(process, findings)
