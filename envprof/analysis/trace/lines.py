"""Operator time by the user's source line, and as folded stacks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from envprof.analysis.trace.arrays import take, to_us
from envprof.analysis.trace.detail import frames
from envprof.analysis.trace.detail.host import Charge, Holders, Host
from envprof.analysis.trace.detail.sums import Sums, us_if
from envprof.summary.detail import SourceLine, Stacks
from envprof.tracefile.model import MISSING, Ints, Kind

_MOST_DEPTH = 200


@dataclass
class Folded:
    """Nanoseconds by stack: frames from the outermost on, then the operator."""

    cpu_ns: Counter[tuple[str, ...]] = field(default_factory=Counter)
    device_ns: Counter[tuple[str, ...]] = field(default_factory=Counter)


class LineTotals:
    def __init__(self) -> None:
        self.folded = Folded()
        self._lines: Sums[frames.Place | None] = Sums()
        self._exact = self._has_backward = False

    def add(self, host: Host) -> None:
        if (lines := host.lines) is None:
            return
        trace, parent = host.trace, host.tree.parent
        self._exact = frames.are_exact(trace)
        self._has_backward |= host.has_backward
        holder, is_backward = charge = host.charge(lines)
        kind = trace.kind[host.tree.rows]
        # A range's own time is Python's, or a wait.
        self_ns = np.where(kind == Kind.RANGE, 0, host.self_ns)
        is_operator = kind == Kind.OPERATOR
        caller = np.full(len(parent), MISSING, dtype=np.int64)
        caller[parent != MISSING] = host.tree.nearest(parent[parent != MISSING], is_operator)
        called_by_line = is_operator & ~is_backward & (take(holder, caller) != holder)
        nodes = np.flatnonzero((holder != MISSING) & ((kind != Kind.RANGE) | (host.device_ns > 0)))
        backward = is_backward[nodes]
        self._lines.add(
            lines.name[holder[nodes]],
            lambda name: frames.place(trace.names[name]),
            operators=called_by_line[nodes],
            cpu_ns=self_ns[nodes] * ~backward,
            backward_cpu_ns=self_ns[nodes] * backward,
            device_ns=host.device_ns[nodes] * ~backward,
            backward_device_ns=host.device_ns[nodes] * backward,
        )
        if self._exact:  # only a run has a folder to write them to
            leaf = np.where((kind == Kind.RUNTIME) & (caller != MISSING), caller, np.arange(len(kind)))
            self._fold(host, lines, charge, nodes, host.nodes.name[leaf[nodes]], self_ns[nodes])

    def _fold(
        self, host: Host, lines: Holders, charge: Charge, nodes: Ints, leaf: Ints, cpu_ns: Ints
    ) -> None:
        names = host.trace.names
        stack_of_line, stacks = _stacks(lines, names)

        def stack(code: int) -> tuple[str, ...]:
            rest, name = divmod(code, len(names))
            return (*stacks[rest // 2], *["[backward]"] * (rest % 2), names[name])

        sums: Sums[tuple[str, ...]] = Sums()
        codes = (stack_of_line[charge.holder[nodes]] * 2 + charge.is_backward[nodes]) * len(names) + leaf
        sums.add(codes, stack, cpu_ns=cpu_ns, device_ns=host.device_ns[nodes])
        for key, totals in sums.by_key.items():
            self.folded.cpu_ns[key] += totals["cpu_ns"]
            self.folded.device_ns[key] += totals["device_ns"]

    def stacks(self, *, has_device: bool) -> Stacks | None:
        has_backward = self._has_backward
        ordered = sorted(self._lines.by_key.items(), key=lambda item: _weight(item[1]), reverse=True)
        lines = [
            SourceLine(
                **place._asdict(),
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


def _stacks(lines: Holders, names: list[str]) -> tuple[Ints, list[tuple[str, ...]]]:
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
            stacks.append((*stacks[outer], frame)[-_MOST_DEPTH:])
        numbers.append(known[outer, name])
    return np.array(numbers, dtype=np.int64), stacks
