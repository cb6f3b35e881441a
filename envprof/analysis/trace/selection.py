"""Queries on a trace's host events, by operator, shape, line and module."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import named, sum_by, take
from envprof.analysis.trace.modules import identify
from envprof.analysis.trace.view import TraceView
from envprof.store.samples import Frame
from envprof.tracefile.model import MISSING, Ints, Mask


class Cost(NamedTuple):
    calls: int
    host_ns: int  # with the operators inside each call
    device_ns: int


class Selection(NamedTuple):
    view: TraceView
    nodes: Ints

    def where(self, mask: Mask) -> Selection:
        return Selection(self.view, self.nodes[mask])

    def with_shapes(self, test: Callable[[str], bool]) -> Selection:
        """`test` gets the input shapes as text, such as "[[8, 3], []]". Calls without shapes are left out."""
        trace = self.view.trace
        passing = [number for number, shapes in enumerate(trace.shapes) if test(shapes)]
        return self.where(np.isin(trace.arg("shapes", self.view.tree.rows[self.nodes]), passing))

    def inside(self, outer: Selection) -> Selection:
        tree = self.view.tree
        is_outer = np.isin(np.arange(len(tree.rows)), outer.nodes)
        return self.where(tree.nearest(self.nodes, is_outer) != MISSING)

    def by_line(self) -> dict[Frame | None, Cost]:
        """A backward operator counts for its forward line. None stands for calls with no known line."""
        view, lines = self.view, self.view.lines
        if lines is None:
            return {}
        costs = self._by(take(lines.name, view.attribute(lines).scope[self.nodes]))
        return {
            None if name == MISSING else frames.place(view.trace.names[name]): cost for name, cost in costs
        }

    def by_module(self) -> dict[str | None, Cost]:
        """By the innermost module's path. None stands for calls outside any module."""
        view, calls = self.view, self.view.modules
        if calls is None:
            return {}
        numbers, modules = identify(calls, view.trace.names)
        costs = self._by(take(numbers, view.attribute(calls).scope[self.nodes]))
        return {None if at == MISSING else frames.path_text(modules[at].path): cost for at, cost in costs}

    def _by(self, codes: Ints) -> list[tuple[int, Cost]]:
        view = self.view
        columns = (view.trace.duration_ns(view.tree.rows[self.nodes]), view.total_device_ns[self.nodes])
        keys, which, calls = np.unique(codes, return_inverse=True, return_counts=True)
        sums = [sum_by(which, column, len(keys)).tolist() for column in columns]
        return list(zip(keys.tolist(), map(Cost, calls.tolist(), *sums), strict=True))


def operators(view: TraceView, *names: str) -> Selection:
    """The calls of the operators or ranges with these names."""
    return Selection(
        view, np.flatnonzero(named(view.trace, view.tree.rows, names.__contains__) & ~view.is_repeat)
    )
