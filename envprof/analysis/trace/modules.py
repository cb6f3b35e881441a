"""Forward and backward time as a tree of modules."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import sum_by, to_us
from envprof.analysis.trace.nesting import Tree, self_times_ns
from envprof.analysis.trace.sums import Sums, us_if
from envprof.analysis.trace.view import Scopes, TraceView
from envprof.summary.detail import ModuleTime
from envprof.tracefile.model import MISSING, Ints

Path = tuple[str, ...]

_MAX_DEPTH = 64
_TIMES = ("forward_ns", "backward_ns", "forward_device_ns", "backward_device_ns")


class Called(NamedTuple):
    path: Path
    kind: str


def identify(calls: Scopes, names: list[str]) -> tuple[Ints, list[Called]]:
    """The number of each call's module, and the modules in order of their first call."""
    modules: list[Called] = []
    known: dict[tuple[int, int], int] = {}
    numbers: list[int] = []
    for parent, name in zip(calls.parent.tolist(), calls.name.tolist(), strict=True):
        caller = MISSING if parent == MISSING else numbers[parent]
        if (caller, name) not in known:
            known[caller, name] = len(modules)
            caller_path = () if caller == MISSING else modules[caller].path[:_MAX_DEPTH]
            modules.append(Called(*frames.module(names[name], caller_path)))
        numbers.append(known[caller, name])
    return np.array(numbers, dtype=np.int64), modules


class ModuleTotals:
    def __init__(self) -> None:
        self._own: Sums[Called] = Sums()  # without the modules that each one called
        self._has_backward = False

    def add(self, view: TraceView) -> None:
        if (calls := view.modules) is None:
            return
        self._has_backward |= view.has_backward
        numbers, modules = identify(calls, view.trace.names)
        scope, is_backward = view.attribute(calls)

        def per_call(values: Ints) -> Ints:
            return sum_by(scope + 1, values, len(numbers) + 1)[1:]

        self._own.add(
            numbers,
            modules.__getitem__,
            calls=np.ones_like(numbers),
            forward_ns=self_times_ns(view.trace, Tree(calls.rows, calls.parent)),
            backward_ns=per_call(view.self_ns * is_backward),
            forward_device_ns=per_call(view.device_ns * ~is_backward),
            backward_device_ns=per_call(view.device_ns * is_backward),
        )

    def tree(self, *, has_device: bool) -> list[ModuleTime]:
        totals: defaultdict[Path, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        kinds: dict[Path, str] = {}
        for (path, kind), own in self._own.by_key.items():
            times_ns = [(time, own[time]) for time in _TIMES if own[time]]
            for sums in map(totals.__getitem__, _lineage(path)):
                for time, time_ns in times_ns:
                    sums[time] += time_ns
            totals[path]["calls"] += own["calls"]
            kinds[path] = kind
        first_seen = {path: number for number, path in enumerate(totals)}
        ordered = sorted(totals.items(), key=lambda item: [first_seen[path] for path in _lineage(item[0])])
        return [
            ModuleTime(
                path=frames.path_text(path),
                kind=kinds.get(path, "container"),
                model=path[0],
                depth=len(path) - 1,
                calls=sums["calls"],
                forward_us=to_us(sums["forward_ns"]),
                backward_us=us_if(self._has_backward, sums["backward_ns"]),
                forward_device_us=us_if(has_device, sums["forward_device_ns"]),
                backward_device_us=us_if(has_device and self._has_backward, sums["backward_device_ns"]),
            )
            for path, sums in ordered
        ]


def _lineage(path: Path) -> list[Path]:
    return [path[: depth + 1] for depth in range(len(path))]
