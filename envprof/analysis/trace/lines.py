"""Operator time by the user's source line, and as folded stacks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import asdict

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import take, to_us
from envprof.analysis.trace.sums import Sums, us_if
from envprof.analysis.trace.view import Attribution, Scopes, TraceView
from envprof.store.samples import Frame
from envprof.summary.detail import SourceLine, Stacks
from envprof.tracefile.model import MISSING, Ints, Kind

_MAX_DEPTH = 200


@dataclass
class Folded:
    """Nanoseconds by stack: frames from the outermost on, then the operator."""

    cpu_ns: Counter[tuple[str, ...]] = field(default_factory=Counter)
    device_ns: Counter[tuple[str, ...]] = field(default_factory=Counter)


class LineTotals:
    def __init__(self) -> None:
        self.folded = Folded()
        self._lines: Sums[Frame | None] = Sums()
        self._exact = self._has_backward = False

    def add(self, view: TraceView) -> None:
        if (lines := view.lines) is None:
            return
        trace, parent = view.trace, view.tree.parent
        self._exact = frames.are_exact(trace)
        self._has_backward |= view.has_backward
        scope, is_backward = charge = view.attribute(lines)
        kind = trace.kind[view.tree.rows]
        # A range's own time is Python's, or a wait.
        self_ns = np.where(kind == Kind.RANGE, 0, view.self_ns)
        is_operator = kind == Kind.OPERATOR
        caller = view.tree.nearest(parent, is_operator)
        called_by_line = is_operator & ~is_backward & (take(scope, caller) != scope)
        nodes = np.flatnonzero((scope != MISSING) & ((kind != Kind.RANGE) | (view.device_ns > 0)))
        backward = is_backward[nodes]
        self._lines.add(
            lines.name[scope[nodes]],
            lambda name: frames.place(trace.names[name]),
            operators=called_by_line[nodes],
            cpu_ns=self_ns[nodes] * ~backward,
            backward_cpu_ns=self_ns[nodes] * backward,
            device_ns=view.device_ns[nodes] * ~backward,
            backward_device_ns=view.device_ns[nodes] * backward,
        )
        if self._exact:  # only a run has a folder to write them to
            leaf = np.where((kind == Kind.RUNTIME) & (caller != MISSING), caller, np.arange(len(kind)))
            self._fold(view, lines, charge, nodes, view.nodes.name[leaf[nodes]], self_ns[nodes])

    def _fold(
        self, view: TraceView, lines: Scopes, charge: Attribution, nodes: Ints, leaf: Ints, cpu_ns: Ints
    ) -> None:
        names = view.trace.names
        stack_of_line, stacks = _stacks(lines, names)

        def stack(code: int) -> tuple[str, ...]:
            rest, name = divmod(code, len(names))
            return (*stacks[rest // 2], *(["[backward]"] if rest % 2 else []), names[name])

        sums: Sums[tuple[str, ...]] = Sums()
        codes = (stack_of_line[charge.scope[nodes]] * 2 + charge.is_backward[nodes]) * len(names) + leaf
        sums.add(codes, stack, cpu_ns=cpu_ns, device_ns=view.device_ns[nodes])
        for key, totals in sums.by_key.items():
            self.folded.cpu_ns[key] += totals["cpu_ns"]
            self.folded.device_ns[key] += totals["device_ns"]

    def stacks(self, *, has_device: bool) -> Stacks | None:
        has_backward = self._has_backward
        ordered = sorted(self._lines.by_key.items(), key=lambda item: _weight(item[1]), reverse=True)
        lines = [
            SourceLine(
                **asdict(place),
                operators=sums["operators"],
                cpu_us=to_us(sums["cpu_ns"]),
                backward_cpu_us=us_if(has_backward, sums["backward_cpu_ns"]),
                device_us=us_if(has_device, sums["device_ns"]),
                backward_device_us=us_if(has_device and has_backward, sums["backward_device_ns"]),
            )
            for place, sums in ordered
            if place
        ]
        return Stacks(lines_are="exact" if self._exact else "function_starts", lines=lines) if lines else None


def _weight(sums: Counter[str]) -> tuple[int, int]:
    return sums["device_ns"] + sums["backward_device_ns"], sums["cpu_ns"] + sums["backward_cpu_ns"]


def _stacks(lines: Scopes, names: list[str]) -> tuple[Ints, list[tuple[str, ...]]]:
    """The number of each line's stack, and the stacks. A deep one keeps its innermost frames."""
    stacks: list[tuple[str, ...]] = [()]
    known: dict[tuple[int, int], int] = {}
    numbers: list[int] = []
    for parent, name in zip(lines.parent.tolist(), lines.name.tolist(), strict=True):
        outer = 0 if parent == MISSING else numbers[parent]
        if (outer, name) not in known:
            known[outer, name] = len(stacks)
            place = frames.place(names[name])
            frame = f"{place.function} ({place.file}:{place.line})" if place else names[name]
            stacks.append((*stacks[outer], frame)[-_MAX_DEPTH:])
        numbers.append(known[outer, name])
    return np.array(numbers, dtype=np.int64), stacks
