"""The page of a run."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from envprof import units
from envprof.report import findings, outline, overview
from envprof.report.html import flame, heat, plots
from envprof.report.html.page import render_page
from envprof.report.tables import Table, tables
from envprof.summary.charts import Charts, Flame
from envprof.summary.detail import Detail
from envprof.summary.run import Process, Summary, Window
from envprof.summary.trace import Device

MAX_BYTES = 2_900_000
_DEFAULT_ROWS = 300
_MAX_WINDOWS = 20
_MAX_DEVICES = 16
_IN_FIGURES = (
    "wall",
    "step",
    "time",
    "memory",
    "device",
)  # the overview's facts that the page shows another way

_Bar = list[tuple[str, float, float]]  # name, share before it, share


@dataclass(frozen=True)
class _ProcessView:
    process: Process
    prefix: str  # of its sections' anchors
    figures: list[tuple[str, str]]
    facts: list[tuple[str, str]]
    wall: _Bar
    phases: _Bar
    step_plots: list[plots.Plot]
    memory_plots: list[plots.Plot]
    flames: list[tuple[Flame, list[flame.Box]]]
    modules: list[flame.Box]
    devices: list[tuple[int, _Bar]]
    tables: list[Table]
    windows: list[Window]


def render(summary: Summary, *, sort: str | None = None, rows: int | None = None) -> str:
    """`rows` is -1 for all, or None for as many as keep the page quick to open."""
    if rows is not None:
        return _render(summary, sort, rows)
    return outline.fitted(lambda most_rows: _render(summary, sort, most_rows), _DEFAULT_ROWS, MAX_BYTES)


def _render(summary: Summary, sort: str | None, rows: int) -> str:
    return render_page(
        "run.html",
        assets=("run.css", "run.js"),
        summary=summary,
        views=[
            _view(summary, process, f"p{number}-" if number else "", tables(process, sort=sort, rows=rows))
            for number, process in enumerate(outline.detailed(summary))
        ],
        heat=heat.heat_map(summary),
        shades=heat.SHADES,
        findings=findings,
        outline=outline,
        overview=overview,
    )


def _view(summary: Summary, process: Process, prefix: str, its_tables: list[Table]) -> _ProcessView:
    charts, detail = process.charts or Charts(), process.detail or Detail()
    tensors = [memory for memory in detail.memory or () if memory.series.in_use_bytes][:_MAX_DEVICES]
    busy = [device for device in process.devices or () if device.span_us]
    return _ProcessView(
        process=process,
        prefix=prefix,
        figures=_figures(process),
        facts=[(title, text) for title, text in outline.facts(process) if title not in _IN_FIGURES],
        wall=_bar(overview.wall_shares(process)),
        phases=_bar(outline.phase_shares(process)),
        step_plots=plots.step_plots(charts.steps, _stalled_steps(summary, process)) if charts.steps else [],
        memory_plots=[*plots.memory_plots(charts.steps), *map(plots.tensor_memory_plot, tensors)],
        flames=[(tree, boxes) for tree in charts.flames if (boxes := flame.stack_boxes(tree))],
        modules=flame.module_boxes(detail.modules or ()),
        devices=[(device.index, _device_bar(device)) for device in busy[:_MAX_DEVICES]],
        tables=its_tables,
        windows=[window for window in process.windows if window.trace][:_MAX_WINDOWS],
    )


def _stalled_steps(summary: Summary, process: Process) -> set[int]:
    """A finding lists the steps of its own rank, and does not tell apart the processes of one rank."""
    if sum(other.rank == process.rank and other.steps.count > 0 for other in summary.processes) > 1:
        return set()
    return {step for f in summary.findings if f.id == "stall" and f.rank == process.rank for step in f.steps}


def _figures(process: Process) -> list[tuple[str, str]]:
    steps, trend = process.steps, process.checkup and process.checkup.memory_trend
    times_us = {
        "median step": steps.median_us,
        "95th percentile": steps.p95_us,
        "longest step": steps.max_us,
        "first step": steps.first_us,
    }
    if steps.count == 1:
        times_us = {"step": steps.median_us}
    figures = [(title, units.duration(us)) for title, us in times_us.items() if us is not None]
    if process.peak_memory_bytes:
        figures.append(
            (
                "peak memory" + (f", {trend}" if trend in ("flat", "growing") else ""),
                units.size(process.peak_memory_bytes),
            )
        )
    return figures


def _bar(shares: dict[str, float]) -> _Bar:
    before = itertools.accumulate(shares.values(), initial=0.0)
    return [(name, left, share) for (name, share), left in zip(shares.items(), before, strict=False) if share]


def _device_bar(device: Device) -> _Bar:
    exposed_us = device.communication_us - device.overlap_us
    parts_us = {
        "compute": device.compute_us - device.overlap_us,
        "overlap": device.overlap_us,
        "communication": exposed_us,
        "copies": device.busy_us - device.compute_us - exposed_us,
        "idle": device.idle_us,
    }
    return _bar({name: round(max(us, 0) / device.span_us, 6) for name, us in parts_us.items()})
