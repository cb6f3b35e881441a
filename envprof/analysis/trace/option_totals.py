"""What a trace holds beyond operators and devices. A part costs nothing unless the trace has its events."""

from __future__ import annotations

from envprof.analysis.trace.collectives import CollectiveTotals
from envprof.analysis.trace.framework import FrameworkTotals
from envprof.analysis.trace.lines import Folded, LineTotals
from envprof.analysis.trace.memory import MemoryTotals
from envprof.analysis.trace.modules import ModuleTotals
from envprof.analysis.trace.shapes import ShapeTotals
from envprof.analysis.trace.view import TraceView
from envprof.summary.detail import Detail

__all__ = ["DetailTotals", "Folded"]


class DetailTotals:
    def __init__(self) -> None:
        self._shapes = ShapeTotals()
        self._memory = MemoryTotals()
        self._lines = LineTotals()
        self._modules = ModuleTotals()
        self._collectives = CollectiveTotals()
        self._framework = FrameworkTotals()

    def add(self, view: TraceView) -> None:
        for part in (self._shapes, self._memory, self._lines, self._modules, self._collectives):
            part.add(view)
        self._framework.add(view.trace)

    def detail(self, *, has_device: bool) -> Detail | None:
        found = Detail(
            shapes=self._shapes.groups(has_device=has_device) or None,
            flops=self._shapes.rates() or None,
            memory=self._memory.devices() or None,
            stacks=self._lines.stacks(has_device=has_device),
            modules=self._modules.tree(has_device=has_device) or None,
            collectives=self._collectives.collectives() or None,
            framework=self._framework.framework(),
        )
        return None if found == Detail() else found

    @property
    def folded(self) -> Folded:
        return self._lines.folded
