"""Lays out the flame graphs of the sampled stacks and of the modules. Each box is below its parent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from envprof import units
from envprof.report.findings import file_name
from envprof.report.overview import clipped
from envprof.summary.charts import Flame, FlameNode
from envprof.summary.detail import ModuleTime

_MAX_NAME_CHARS = 200
_MAX_BOXES = 400


class Box(NamedTuple):
    depth: int
    left: float  # percent
    width: float
    style: str
    label: str
    reading: str


class _Branch(NamedTuple):
    depth: int
    time_us: float
    style: str
    label: str
    reading: str


def stack_boxes(flame: Flame) -> list[Box]:
    total_us = max(flame.time_us, 1)
    return _laid_out((_frame(node, total_us) for node in flame.nodes), total_us)


def _frame(node: FlameNode, total_us: float) -> _Branch:
    own = node.line is not None
    amount = f"about {units.duration(node.time_us)}, {units.percent(node.time_us / total_us)}"
    label = _name(node, file_name(node.file) if own else node.file)
    return _Branch(
        node.depth, node.time_us, "own" if own else "library", label, f"{_name(node, node.file)}: {amount}"
    )


def _name(node: FlameNode, file: str) -> str:
    place = clipped(file, _MAX_NAME_CHARS) + ("" if node.line is None else f":{node.line}")
    if node.function == "<module>":
        return place
    return clipped(node.function, _MAX_NAME_CHARS) + (f" ({place})" if place else "")


def module_boxes(modules: Sequence[ModuleTime]) -> list[Box]:
    """A box's width is its forward plus backward time, on the device if there is one."""
    on_device = any(module.forward_device_us for module in modules)
    branches = [_module(module, on_device) for module in modules]
    total_us = sum(branch.time_us for branch in branches if branch.depth == 0)
    return _laid_out(branches, total_us) if total_us else []


def _module(module: ModuleTime, on_device: bool) -> _Branch:
    forward_us = module.forward_device_us if on_device else module.forward_us
    backward_us = module.backward_device_us if on_device else module.backward_us
    path, kind = clipped(module.path, _MAX_NAME_CHARS), clipped(module.kind, _MAX_NAME_CHARS)
    times = f"forward {units.duration(forward_us)}, backward {units.duration(backward_us)}"
    return _Branch(
        depth=module.depth,
        time_us=(forward_us or 0) + (backward_us or 0),
        style="module",
        label=f"{path.rpartition('.')[2]} ({kind})" if module.depth else path,
        reading=f"{path} ({kind}): {times}" + (" on the device" if on_device else ""),
    )


def _laid_out(branches: Iterable[_Branch], total_us: float) -> list[Box]:
    """`branches` are in depth-first order. A box that would overhang its parent is cut to fit."""
    boxes = []
    room = {0: (0.0, 100.0)}  # by depth: where the next box starts, and where its parent ends
    for depth, time_us, *texts in branches:
        left, end = room.get(depth, (0, 0))
        right = min(left + 100 * time_us / total_us, end)
        room[depth], room[depth + 1] = (right, end), (left, right)
        if right - left >= 0.02:
            boxes.append(Box(depth, round(left, 3), round(right - left, 3), *texts))
    widest = sorted(range(len(boxes)), key=lambda index: -boxes[index].width)[:_MAX_BOXES]
    return [boxes[index] for index in sorted(widest)]
