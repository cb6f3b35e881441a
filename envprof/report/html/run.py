"""The page of a run."""

from __future__ import annotations

from functools import partial

from envprof.report import basis, findings, outline, overview
from envprof.report.html import figures, flame, heat, plots, roofline, source, timeline
from envprof.report.html.links import Links
from envprof.report.html.page import render_page
from envprof.report.table_model import Table
from envprof.report.tables import tables
from envprof.summary.charts import Charts
from envprof.summary.detail import Detail
from envprof.summary.run import Process, Summary

MAX_BYTES = 2_900_000
MAX_DETAILED = 8
_DEFAULT_ROWS = 300
_WITH_ALL_ROWS, _LATER_ROWS = 2, 30  # the tables of further processes would mostly repeat these
_MAX_WINDOWS = 20
_MAX_DEVICES = 16
# These facts of the overview have their own sections, so About leaves them out.
_SHOWN_ABOVE = ("wall", "step", "serving", "time", "lines", "modules", "memory", "device", "limit")
# These tables say what to fix, so they come first and unfolded. The others follow the charts.
_LEADING = ("hang_threads", "operator_changes", "hotspots", "module_classes")


class _ProcessView:
    """Everything that process.html shows of one process."""

    def __init__(self, summary: Summary, process: Process, links: Links, its_tables: list[Table]) -> None:
        charts, detail = process.charts or Charts(), process.detail or Detail()
        self.process = process
        self.prefix = links.prefix(process)
        self.to_line = partial(links.to_line, process=process)
        self.wall = figures.bar(overview.wall_shares(process))
        self.leading_tables = [table for table in its_tables if table.key in _LEADING]
        self.listings = source.listings(summary, process)
        self.figures = figures.of_steps(process)
        self.phases = figures.bar(overview.phase_shares(process))
        stalled = _stalled_steps(summary, process)
        self.step_plots = plots.step_plots(charts.steps, stalled) if charts.steps else []
        self.timeline = timeline.drawing(charts.timeline) if charts.timeline else None
        self.efficiency = figures.of_efficiency(process)
        self.roofline = roofline.roofline(process.efficiency)
        self.critical_path = figures.bar(overview.critical_path_shares(process) or {})
        busy = [device for device in process.devices or () if device.span_us]
        self.devices = [(device.index, figures.device_bar(device)) for device in busy[:_MAX_DEVICES]]
        self.memory = figures.of_memory(process)
        self.tensors = figures.tensor_bar(process)
        in_use = [memory for memory in detail.memory or () if memory.series.in_use_bytes][:_MAX_DEVICES]
        self.memory_plots = [*plots.memory_plots(charts.steps), *map(plots.tensor_memory_plot, in_use)]
        self.flames = [(tree, boxes) for tree in charts.flames if (boxes := flame.stack_boxes(tree))]
        self.modules = flame.module_boxes(detail.modules or ())
        self.tables = [table for table in its_tables if table.key not in _LEADING]
        self.traces = _traces(summary, process)
        self.facts = [(title, text) for title, text in outline.facts(process) if title not in _SHOWN_ABOVE]

    @property
    def sections(self) -> dict[str, str]:
        """Maps the anchor of each section that has content to its title."""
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

    `root` is the path from the page's folder to the folder that the summary's paths are relative to.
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
        views.append(_ProcessView(summary, process, links, tables(process, sort=sort, rows=its_rows)))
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


def _stalled_steps(summary: Summary, process: Process) -> set[int]:
    """A finding names only a rank, so no steps are marked if several processes of that rank took steps."""
    if sum(other.rank == process.rank and other.steps.count > 0 for other in summary.processes) > 1:
        return set()
    return {step for f in summary.findings if f.id == "stall" and f.rank == process.rank for step in f.steps}


def _traces(summary: Summary, process: Process) -> list[tuple[str, str]]:
    """Lists each trace file's path with a remark."""
    if not summary.run_id:
        return [(process.path, "")] if process.path else []
    found = [(window.trace, outline.window_remark(window)) for window in process.windows if window.trace]
    if len(found) > _MAX_WINDOWS:
        found[_MAX_WINDOWS:] = [("summary.json", f"lists the other {len(found) - _MAX_WINDOWS:,}")]
    if process.charts and (drawn := process.charts.timeline) and drawn.trace:
        found.append((f"{process.path}/{drawn.trace}", f"with step {drawn.step}, which the timeline shows"))
    return found
