"""Ranges for the phases and module calls of a traced step."""

from __future__ import annotations

import collections
from typing import NamedTuple

from envprof.capture.annotators.own_ranges import PHASE_RANGES, OwnRanges
from envprof.capture.compat import objects
from envprof.options import Options
from envprof.store import traced
from envprof.tracefile import own


class _Call(NamedTuple):
    counts_for: str
    is_inside_own_class: bool


class ModuleStack:
    """A layer of torch.nn counts for the innermost other class around it, unless that is the whole model."""

    def __init__(self, options: Options) -> None:
        self.kind: str | None = None  # the class that the running code counts for
        self.calls: collections.Counter[str] = collections.Counter()
        self.entries = 0
        self._ranges = OwnRanges(options)
        self._ranges.window_opened()
        self._stack: list[_Call] = []
        self._names: dict[tuple[str, bool], str] = {}

    def enter_phase(self, phase: int) -> None:
        self._ranges.push(PHASE_RANGES[phase])

    def leave_phase(self) -> None:
        self._ranges.pop()

    def enter(self, module: object) -> None:
        name = objects.class_name(module)
        is_stock = (objects.compiled_class(module) or type(module)).__module__.startswith("torch.")
        caller = self._stack[-1] if self._stack else None
        if caller and is_stock and caller.is_inside_own_class:
            call = caller
        else:
            call = _Call(name, caller is not None and not is_stock)
            self.calls[name] += 1
        self._stack.append(call)
        self.kind, self.entries = call.counts_for, self.entries + 1
        if (name, is_stock) not in self._names:
            label = f"{own.MODULE_PREFIX}{traced.STOCK if is_stock else traced.OWN_CLASS} ({name})"
            self._names[name, is_stock] = own.range_name(own.OwnEvent(own.PYTHON, label))
        self._ranges.push(self._names[name, is_stock])

    def leave(self) -> None:
        if self._stack:
            self._stack.pop()
            self.kind = self._stack[-1].counts_for if self._stack else None
            self._ranges.pop()

    def close(self) -> None:
        self._ranges.window_closing()
