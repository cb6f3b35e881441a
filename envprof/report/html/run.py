"""The page of a run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from envprof.report import basis, findings, outline, overview
from envprof.report.html import figures, flame, heat, plots, roofline, source, timeline
from envprof.report.html.figures import Bar, Figures
from envprof.report.html.links import Links
from envprof.report.html.page import render_page
from envprof.report.html.table import ToLine
from envprof.report.tables import Table, tables
from envprof.summary.charts import Charts, Flame
from envprof.summary.detail import Detail
from envprof.summary.run import Process, Summary

MAX_BYTES = 2_900_000
MAX_DETAILED = 8
_DEFAULT_ROWS = 300
_WITH_ALL_ROWS, _LATER_ROWS = 2, 30  # the tables of further processes would mostly repeat these
_MAX_WINDOWS = 20
_MAX_DEVICES = 16
# The overview's facts that the page shows another way.
_SHOWN_ABOVE = ("wall", "step", "serving", "time", "lines", "modules", "memory", "device", "limit")
# The tables that say what to do stand open near the top. The others follow the charts.
_LEADING = ("hang_threads", "operator_changes", "hotspots", "module_classes")


@dataclass(frozen=True)
class _ProcessView:
    process: Process
    prefix: str  # of its sections' anchors
    to_line: ToLine
    wall: Bar
    leading_tables: list[Table]
    listings: list[source.Listing]
    figures: Figures
    phases: Bar
    step_plots: list[plots.Plot]
    timeline: timeline.Drawing | None
    efficiency: Figures
    roofline: roofline.Roofline | None
    critical_path: Bar
    devices: list[tuple[int, Bar]]
    memory: Figures
    tensors: Bar
    memory_plots: list[plots.Plot]
    flames: list[tuple[Flame, list[flame.Box]]]
    modules: list[flame.Box]
    tables: list[Table]
    traces: list[tuple[str, str]]  # path, remark
    facts: list[tuple[str, str]]

    @property
    def sections(self) -> dict[str, str]:
        """The titles of those that it has, by their anchors."""
        every = [
            ("wall", "Wall time", self.wall),
            *((f"table-{table.key}", table.title, True) for table in self.leading_tables),
            ("source", "Source", self.listings),
            ("steps", "Steps", True),
            ("timeline", "Timeline", self.timeline),
            ("efficiency", "Efficiency", self.efficiency or self.roofline),
            ("device-time", "Device time", self.devices or self.critical_path),
            ("memory", "Memory", self.memory or self.tensors or self.memory_plots),
            ("stacks", "Python stacks", self.flames),
            ("module-tree", "Module tree", self.modules),
            ("tables", "Tables", self.tables),
            ("traces", "Traces", self.traces),
            ("about", "About", True),
        ]
        return {anchor: title for anchor, title, content in every if content}


def render(summary: Summary, *, sort: str | None = None, rows: int | None = None, root: str = ".") -> str:
    """`rows` is -1 for all, or None for as many as keep the page quick to open.

    `root` leads from the page's folder to the one that the summary's paths start from.
    """
    if rows is not None:
        return _render(summary, sort, root, MAX_DETAILED, rows, rows)
    for most_detailed in (MAX_DETAILED, 1):
        with_rows = partial(_render, summary, sort, root, most_detailed, _LATER_ROWS)
        page = outline.fitted(with_rows, _DEFAULT_ROWS, MAX_BYTES)
        if len(page.encode()) <= MAX_BYTES:
            break
    return page


def _render(
    summary: Summary, sort: str | None, root: str, most_detailed: int, later_rows: int, rows: int
) -> str:
    heat_map = heat.heat_map(summary)
    shown = outline.detailed(summary, most_detailed, heat_map.notable_ranks if heat_map else ())
    links = Links(summary, shown, root)
    views = []
    for number, process in enumerate(shown):
        its_rows = rows if number < _WITH_ALL_ROWS else min(rows, later_rows)
        views.append(_view(summary, process, links, tables(process, sort=sort, rows=its_rows)))
    return render_page(
        "run.html",
        assets=("run.css", "run.js", "timeline.js"),
        summary=summary,
        views=views,
        links=links,
        heat=heat_map,
        shades=heat.SHADES,
        basis=basis,
        findings=findings,
        outline=outline,
        overview=overview,
    )


def _view(summary: Summary, process: Process, links: Links, its_tables: list[Table]) -> _ProcessView:
    charts, detail = process.charts or Charts(), process.detail or Detail()
    tensors = [memory for memory in detail.memory or () if memory.series.in_use_bytes][:_MAX_DEVICES]
    busy = [device for device in process.devices or () if device.span_us]
    return _ProcessView(
        process=process,
        prefix=links.prefix(process),
        to_line=partial(links.to_line, process=process),
        wall=figures.bar(overview.wall_shares(process)),
        leading_tables=[table for table in its_tables if table.key in _LEADING],
        listings=source.listings(summary, process),
        figures=figures.of_steps(process),
        phases=figures.bar(outline.phase_shares(process)),
        step_plots=plots.step_plots(charts.steps, _stalled_steps(summary, process)) if charts.steps else [],
        timeline=timeline.drawing(charts.timeline) if charts.timeline else None,
        efficiency=figures.of_efficiency(process),
        roofline=roofline.roofline(process.efficiency),
        critical_path=figures.critical_path_bar(process),
        devices=[(device.index, figures.device_bar(device)) for device in busy[:_MAX_DEVICES]],
        memory=figures.of_memory(process),
        tensors=figures.tensor_bar(process),
        memory_plots=[*plots.memory_plots(charts.steps), *map(plots.tensor_memory_plot, tensors)],
        flames=[(tree, boxes) for tree in charts.flames if (boxes := flame.stack_boxes(tree))],
        modules=flame.module_boxes(detail.modules or ()),
        tables=[table for table in its_tables if table.key not in _LEADING],
        traces=_traces(summary, process),
        facts=[(title, text) for title, text in outline.facts(process) if title not in _SHOWN_ABOVE],
    )


def _stalled_steps(summary: Summary, process: Process) -> set[int]:
    """A finding lists the steps of its own rank, and does not tell apart the processes of one rank."""
    if sum(other.rank == process.rank and other.steps.count > 0 for other in summary.processes) > 1:
        return set()
    return {step for f in summary.findings if f.id == "stall" and f.rank == process.rank for step in f.steps}


def _traces(summary: Summary, process: Process) -> list[tuple[str, str]]:
    if not summary.run_id:
        return [(process.path, "")] if process.path else []
    found = [(window.trace, outline.window_remark(window)) for window in process.windows if window.trace]
    if len(found) > _MAX_WINDOWS:
        found[_MAX_WINDOWS:] = [("summary.json", f"lists the other {len(found) - _MAX_WINDOWS:,}")]
    if process.charts and (drawn := process.charts.timeline) and drawn.trace:
        found.append((f"{process.path}/{drawn.trace}", f"with step {drawn.step}, which the timeline shows"))
    return found
