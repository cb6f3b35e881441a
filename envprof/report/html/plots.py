"""Draws series as SVG paths. A plot is one unit wide for each point and 100 high, and the page scales it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from envprof import units
from envprof.summary.charts import Marks, StepSeries
from envprof.summary.detail import Memory

Values = Sequence[float | None]

_MEMORY_TITLES = {
    "host": "host (resident)",
    "device_allocated": "device, allocated",
    "device_reserved": "device, reserved",
}


@dataclass(frozen=True)
class Shape:
    style: str
    path: str
    label: str = ""


@dataclass(frozen=True)
class Plot:
    title: str
    points: int
    shapes: list[Shape]
    levels: list[tuple[float, str]]  # percent from the top, label
    ticks: list[tuple[float, str]]  # percent from the left, label
    readings: list[str]  # one per point
    short: bool = False
    strips: Sequence[Shape] = ()  # rows of marks below the plot
    remark: str = ""


def step_plots(series: StepSeries, stalled_steps: Collection[int] = ()) -> list[Plot]:
    """Plots the phases on the scale of ordinary steps. A second plot shows the longest steps if needed."""
    points = len(series.mean_us)
    marked = {0, *(point for marks in series.marks.values() for point in marks.points)}
    plain_us = [us for point, us in enumerate(series.mean_us) if point not in marked]
    later_us = _highest(series.mean_us[1:]) or _highest(series.mean_us)
    top_us, levels = _scale(min(later_us, 1.5 * _highest(plain_us) or later_us), units.duration)
    gap = 0.12 if points <= 80 else 0
    floor_us, shapes = [0.0] * points, []
    for phase, values in series.phase_mean_us.items():
        ceiling_us = [low + (us or 0) for low, us in zip(floor_us, values, strict=True)]
        shapes.append(Shape(phase, _bars(floor_us, ceiling_us, top_us, gap), phase))
        floor_us = ceiling_us
    cut = [point for point, us in enumerate(series.mean_us) if us and us > top_us]
    shapes.append(Shape("cut", "".join(f"M{point} 2h1v1.5h-1z" for point in cut)))
    width = series.steps_per_point
    strips: list[tuple[str, Marks]] = list(series.marks.items())
    if stalled_steps:
        stalled_points = sorted({(step - series.first_step) // width for step in stalled_steps})
        stalled = Marks(steps=len(stalled_steps), points=stalled_points)
        # If the slow steps are exactly the stalled ones, one strip is enough.
        strips = [("stalled", stalled), *(strip for strip in strips if strip != ("slow", stalled))]
    phases = Plot(
        title="Time of every step, by phase on the host"
        + (f" (means of {width:,} steps)" if width > 1 else ""),
        points=points,
        shapes=shapes,
        levels=levels,
        ticks=_step_ticks(series),
        readings=[_step_reading(series, point) for point in range(points)],
        strips=[
            Shape(kind, "".join(f"M{point} 0h1v1h-1z" for point in marks.points), f"{marks.steps:,} {kind}")
            for kind, marks in strips
        ],
        remark="Broken bars run past the top." if cut else "",
    )
    hidden = width > 1 or _highest(series.longest_us[1:]) > top_us
    return [phases, _longest_plot(series, gap)] if hidden else [phases]


def _longest_plot(series: StepSeries, gap: float) -> Plot:
    points = len(series.longest_us)
    top_us, levels = _scale(_highest(series.longest_us[1:]), units.duration, most_levels=2)
    slow = set(series.marks["slow"].points) if "slow" in series.marks else set()
    shapes = []
    for style, is_slow in (("plain", False), ("slow", True)):
        heights_us = [us if us and (p in slow) == is_slow else 0 for p, us in enumerate(series.longest_us)]
        shapes.append(Shape(style, _bars([0] * points, heights_us, top_us, gap)))
    if (series.longest_us[0] or 0) > top_us:
        shapes.append(Shape("cut", "M0 4h1v4h-1z"))
    width = series.steps_per_point
    return Plot(
        title=f"Longest of each {width:,} steps" if width > 1 else "The same steps at full height",
        points=points,
        shapes=shapes,
        levels=levels,
        ticks=_step_ticks(series),
        readings=[f"{_steps(series, p)}: {units.duration(us)}" for p, us in enumerate(series.longest_us)],
        short=True,
    )


def memory_plots(series: StepSeries | None) -> list[Plot]:
    if not series or not series.memory_bytes:
        return []
    lines = {_MEMORY_TITLES[kind]: values for kind, values in series.memory_bytes.items()}
    labels = [_steps(series, point) for point in range(len(series.mean_us))]
    return [_size_plot("Highest reading, by step", lines, labels, _step_ticks(series))]


def tensor_memory_plot(memory: Memory) -> Plot:
    in_use, point_us = memory.series.in_use_bytes, memory.series.point_us
    return _size_plot(
        f"Tensors on {memory.device}, through the recorded window (peak {units.size(memory.peak_bytes)})",
        {"in use": in_use},
        [f"at {units.duration(point * point_us)}" for point in range(len(in_use))],
        time_ticks(max(point_us * len(in_use), 1)),
    )


def time_ticks(span_us: float) -> list[tuple[float, str]]:
    every_us = _round_interval(span_us / 5)
    ticks_us = [every_us * number for number in range(math.ceil(0.95 * span_us / every_us))]
    return [(round(100 * us / span_us, 2), axis_label(units.duration, us)) for us in ticks_us]


def _size_plot(
    title: str, lines: Mapping[str, Values], labels: list[str], ticks: list[tuple[float, str]]
) -> Plot:
    """Plots sizes in bytes as lines. `labels` has one entry for each point."""
    top_bytes, levels = _scale(max(map(_highest, lines.values())), units.size, most_levels=3)
    return Plot(
        title=title,
        points=len(labels),
        shapes=[
            Shape(f"line line{number % 3}", _line(values, top_bytes), name)
            for number, (name, values) in enumerate(lines.items())
        ],
        levels=levels,
        ticks=ticks,
        readings=[
            f"{label}: " + ", ".join(f"{name} {units.size(values[point])}" for name, values in lines.items())
            for point, label in enumerate(labels)
        ],
        short=True,
    )


def _steps(series: StepSeries, point: int) -> str:
    first = series.first_step + point * series.steps_per_point
    last = min(first + series.steps_per_point - 1, series.last_step)
    return f"step {first:,}" if first == last else f"steps {first:,}-{last:,}"


def _step_reading(series: StepSeries, point: int) -> str:
    spent = {phase: values[point] for phase, values in series.phase_mean_us.items()}
    phases = ", ".join(f"{phase} {units.duration(us)}" for phase, us in spent.items() if us)
    marks = "".join(f"; {kind}" for kind, marks in series.marks.items() if point in marks.points)
    return f"{_steps(series, point)}: {units.duration(series.mean_us[point])} ({phases}){marks}"


def _step_ticks(series: StepSeries) -> list[tuple[float, str]]:
    length = len(series.mean_us) * series.steps_per_point
    every = max(int(_round_interval(length / 6)), 1)
    ticks = range(math.ceil(series.first_step / every) * every, series.last_step + 1, every)
    return [
        (round(100 * (step - series.first_step + 0.5) / length, 2), _whole(step, every)) for step in ticks
    ]


def _whole(number: int, every: int) -> str:
    return axis_label(units.amount, number).replace(" ", "") if every >= 10_000 else f"{number:,}"


def axis_label(label: Callable[[float], str], value: float) -> str:
    number, space, unit = label(value).partition(" ")
    return f"{float(number):g}{space}{unit}" if value else "0"


def _round_interval(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)


def _highest(values: Iterable[float | None]) -> float:
    return max(filter(None, values), default=0)


def _scale(
    highest: float, label: Callable[[float], str], most_levels: int = 5
) -> tuple[float, list[tuple[float, str]]]:
    """Returns the value at the top of a plot, and its grid lines."""
    top = max(highest, 1) * 1.08
    every = _round_interval(top / (most_levels + 0.9))
    values = [every * number for number in range(int(top / every) + 1)]
    return top, [(_down(value, top), axis_label(label, value)) for value in values]


def _down(value: float, top: float) -> float:
    return round(100 - 100 * min(value / top, 1), 1)


def _bars(floors: Sequence[float], ceilings: Sequence[float], top: float, gap: float) -> str:
    edges = [(_down(low, top), _down(high, top)) for low, high in zip(floors, ceilings, strict=True)]
    return "".join(
        f"M{point + gap / 2:g} {low:g}V{high:g}h{1 - gap:g}V{low:g}z"
        for point, (low, high) in enumerate(edges)
        if low != high
    )


def _line(values: Values, top: float) -> str:
    """Draws a stepped line, with a gap wherever a value is unknown."""
    return "".join(
        (f"M{point} " if before is None else "V") + f"{_down(value, top):g}h1"
        for point, (before, value) in enumerate(itertools.pairwise([None, *values]))
        if value is not None
    )
