"""Draws a timeline as SVG paths, which show without JavaScript, and as data for zooming."""

from __future__ import annotations

import json
from typing import NamedTuple

from envprof import units
from envprof.messages import printable
from envprof.report.html.plots import time_ticks
from envprof.summary.charts import Timeline

_WIDTH = 10_000  # in SVG units. The template and timeline.js assume the same width.
_MIN_LABELLED = 0.05  # of the width
_PHASES = ("data", "forward", "backward", "optimizer")


class Label(NamedTuple):
    row: int
    left: float  # percent
    width: float
    text: str


class Drawing(NamedTuple):
    rows: int
    titles: list[tuple[int, str]]  # each lane's row and title
    paths: dict[str, str]  # by style
    labels: list[Label]
    ticks: list[tuple[float, str]]
    data: str  # JSON
    basis: str


def drawing(timeline: Timeline) -> Drawing:
    names, whole_us = list(map(printable, timeline.names)), timeline.duration_us
    titles, labels, boxes = [], [], []
    paths: dict[str, list[str]] = {}
    rows = 0
    for lane in timeline.lanes:
        titles.append((rows, lane.title))
        for span in lane.spans:
            row, name = rows + 1 + span.row, names[span.name]
            style = name if lane.kind == "phases" and name in _PHASES else f"lane-{lane.kind}"
            if span.events > 1:
                style += " joined"
            left, width = span.start_us / whole_us, span.duration_us / whole_us
            across = round(_WIDTH * width)
            paths.setdefault(style, []).append(f"M{_WIDTH * left:.0f} {row}h{across}v1h{-across}z")
            if width >= _MIN_LABELLED:
                labels.append(Label(row, round(100 * left, 2), round(100 * width, 2), name))
            boxes.append(
                (row, span.start_us, span.duration_us, span.name, span.events, list(paths).index(style))
            )
        rows += 2 + max((span.row for span in lane.spans), default=0)
    data = {"length": whole_us, "names": names, "boxes": boxes}
    return Drawing(
        rows=rows,
        titles=titles,
        paths={style: "".join(parts) for style, parts in paths.items()},
        labels=labels,
        ticks=time_ticks(whole_us),
        data=json.dumps(data, separators=(",", ":"), ensure_ascii=False),
        basis=_basis(timeline),
    )


def _basis(timeline: Timeline) -> str:
    what = "The whole trace" if timeline.step is None else f"Step {timeline.step:,}"
    parts = [f"{what}: {units.duration(timeline.step_us)} with the cost of recording."]
    if timeline.duration_us > timeline.step_us:
        parts.append(f"Its work on the device ends at {units.duration(timeline.duration_us)}.")
    spans = [span for lane in timeline.lanes for span in lane.spans]
    if any(span.events > 1 for span in spans):
        parts.append("A pale box stands for several short events.")
    if (left_out := timeline.events - sum(span.events for span in spans)) > 0:
        parts.append(f"Of {timeline.events:,} events, {left_out:,} are only in the trace file.")
    return " ".join(parts)
