"""What each line of a traced step costs in a step that is not traced.

The clocks of ordinary steps give each phase its time. The trace divides that among the lines, once the time
that tracing added has been taken off: so much for each of the tracer's events, and so much for each operator.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from envprof.analysis.rows import ALL_PHASES, Floats
from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import take
from envprof.analysis.trace.launches import WAIT
from envprof.analysis.trace.nesting import nest
from envprof.analysis.trace.view import Scopes
from envprof.analysis.work.calls import Calls
from envprof.analysis.work.model import LineCost
from envprof.store import traced
from envprof.store.samples import Frame
from envprof.store.traced import TracedWindow
from envprof.tracefile.model import MISSING, Ints, Kind, Mask

_EVENT_NS, _OPERATOR_NS = 300, 2000
_MAX_FACTOR = 3  # on those two costs. Any more is the machine's noise, which falls on all lines alike.
_MIN_KEPT = 0.1
_MIN_SEEN, _LONG_LOOP_EVENTS = 0.4, 2000

_Cell = tuple[Frame, str, str | None]  # a line, a phase and a module's class


class LineCosts:
    def __init__(
        self, window: TracedWindow, calls: Calls, then_ns: Mapping[str, float], usual_ns: Mapping[str, float]
    ) -> None:
        """`then_ns` is each phase's time in the steps around the traced ones, `usual_ns` in the run."""
        self._calls, self._view = calls, calls.view
        steps = list(itertools.takewhile(lambda step: step.is_whole, window.steps)) or window.steps[:1]
        self.is_whole = steps[0].is_whole
        self.steps = len(steps)
        self.phase_of_node = self._phases()
        self.lines = {chain[-1]: LineCost(chain) for chain in window.chains}
        cells = self._cells(window, steps)
        is_operator = self._view.trace.kind[self._view.tree.rows] == Kind.OPERATOR
        self._operators = self._view.tree.sums_beneath(is_operator.astype(np.int64))
        self._outer = np.flatnonzero(self._outermost())
        operators = self._by_line(self._operators[self._outer].astype(np.float64), self._running_lines())
        factors, scales = np.ones(len(ALL_PHASES)), np.zeros(len(ALL_PHASES))
        self._cells_ns: dict[_Cell, float] = {}
        for number, phase in enumerate(ALL_PHASES):
            own = {cell: clock for cell, clock in cells.items() if cell[1] == phase}
            factors[number], kept_ns = self._without_tracing(own, operators, then_ns[phase])
            seen_ns, events = sum(kept_ns.values()), sum(events for _, events in own.values())
            # Samples know more of a phase that was barely reached. The start of a long loop is typical.
            if self.is_whole or seen_ns >= _MIN_SEEN * then_ns[phase] or events >= _LONG_LOOP_EVENTS:
                scales[number] = usual_ns[phase] / max(seen_ns, 1)
            self._cells_ns |= {cell: time_ns * scales[number] for cell, time_ns in kept_ns.items()}
        added_ns = factors[self.phase_of_node] * _OPERATOR_NS * self._operators
        untraced_ns = np.maximum(calls.duration_ns - added_ns, _MIN_KEPT * calls.duration_ns)
        self.host_ns: Floats = untraced_ns * scales[self.phase_of_node]
        self._fit_operators(usual_ns)
        self._add_cells()
        self._move_backward()
        if len(self._view.work.rows):
            self._add_device()
        self.lines = {
            line: cost for line, cost in self.lines.items() if cost.host_ns or cost.device_ns or cost.runs
        }

    def _phases(self) -> Ints:
        """Each node's position in `ALL_PHASES`."""
        trace, nodes = self._view.trace, self._view.nodes
        found = np.full(len(nodes.rows), ALL_PHASES.index("other"))
        if len(rows := trace.rows(Kind.FRAMEWORK)):
            phases = Scopes(trace, nest(trace, rows))
            names = take(phases.name, phases.around(nodes.thread, nodes.start_ns, nodes.start_ns + 1))
            for number, phase in enumerate(ALL_PHASES):
                found[names == (trace.names.index(phase) if phase in trace.names else -2)] = number
        # On a device, autograd has a thread of its own.
        found[self._calls.in_backward] = ALL_PHASES.index("backward")
        return found

    def _outermost(self) -> Mask:
        """Operators outside backward, and autograd's nodes."""
        calls, under = self._calls, self._view.autograd.node
        is_outer = (calls.is_top & ~calls.in_backward) | (under == np.arange(len(under)))
        return np.asarray(is_outer & (calls.step_of_node < self.steps))

    def _cells(self, window: TracedWindow, steps: list[traced.TracedStep]) -> dict[_Cell, tuple[int, int]]:
        """Each cell's time and events in the quicker step, which leaves out what runs only now and then."""
        each = [{(window.chains[c.line][-1], c.phase, c.module): c for c in step.lines} for step in steps]
        found = {}
        for cell in [cell for cell in each[0] if all(cell in clocks for clocks in each)]:
            clock = min((clocks[cell] for clocks in each), key=lambda clock: clock.time_ns)
            found[cell] = clock.time_ns, clock.events
            self.lines[cell[0]].runs += clock.runs
        return found

    def _running_lines(self) -> Ints:
        lines, nodes = self._view.lines, self._view.nodes
        if lines is None:
            return np.full(len(self._outer), MISSING)
        at_ns = nodes.start_ns[self._outer]
        return lines.around(nodes.thread[self._outer], at_ns, at_ns + 1)

    def _by_line(self, values: Floats, scopes: Ints) -> dict[tuple[Frame, str], float]:
        """Sums values of the outermost nodes by line and phase, for one step."""
        found: dict[tuple[Frame, str], float] = defaultdict(float)
        for value, scope, phase in zip(
            values.tolist(), scopes.tolist(), self.phase_of_node[self._outer].tolist(), strict=True
        ):
            if chain := self._calls.chain_of_scope(scope):
                found[chain[-1], ALL_PHASES[phase]] += value / self.steps
        return found

    def _without_tracing(
        self,
        cells: Mapping[_Cell, tuple[int, int]],
        operators: Mapping[tuple[Frame, str], float],
        then_ns: float,
    ) -> tuple[float, dict[_Cell, float]]:
        """Returns by what factor tracing cost more than usual, and the cells' times without that cost."""
        on_line_ns: dict[Frame, float] = defaultdict(float)
        for cell, (time_ns, _) in cells.items():
            on_line_ns[cell[0]] += time_ns
        added_ns = {
            cell: events * _EVENT_NS
            + operators.get(cell[:2], 0) * _OPERATOR_NS * time_ns / max(on_line_ns[cell[0]], 1)
            for cell, (time_ns, events) in cells.items()
        }
        excess_ns = sum(on_line_ns.values()) - then_ns
        factor = 1.0
        if self.is_whole and then_ns:
            factor = min(max(excess_ns / max(sum(added_ns.values()), 1), 0), _MAX_FACTOR)
        return factor, {
            cell: max(time_ns - factor * added_ns[cell], _MIN_KEPT * time_ns)
            for cell, (time_ns, _) in cells.items()
        }

    def _fit_operators(self, usual_ns: Mapping[str, float]) -> None:
        """Operators count from both steps, so a slow first one could make them outlast their phase."""
        steps = self._calls.step_of_node
        group = self.phase_of_node * self.steps + np.minimum(steps, self.steps - 1)
        sums_ns = np.bincount(group[self._outer], self.host_ns[self._outer], len(ALL_PHASES) * self.steps)
        by_step_ns = sums_ns.reshape(len(ALL_PHASES), self.steps)
        most_ns = np.minimum(by_step_ns.min(axis=1), [usual_ns[phase] for phase in ALL_PHASES])
        self.host_ns *= (most_ns[:, None] / np.maximum(by_step_ns, 1e-9)).ravel()[group]

    def _add_cells(self) -> None:
        for (line, phase, module), time_ns in self._cells_ns.items():
            cost = self.lines[line]
            cost.python_ns += time_ns
            cost.by_phase_ns[phase] = cost.by_phase_ns.get(phase, 0) + time_ns
            if module:
                cost.by_module_ns[module] = cost.by_module_ns.get(module, 0) + time_ns
        for (line, phase), time_ns in self._by_line(self.host_ns[self._outer], self._running_lines()).items():
            if phase != "backward" and (found := self.lines.get(line)):
                moved_ns = min(time_ns, found.by_phase_ns.get(phase, 0), found.python_ns)
                found.python_ns, found.operator_ns = found.python_ns - moved_ns, found.operator_ns + moved_ns

    def _move_backward(self) -> None:
        """Moves each autograd node's time from the line that called backward to the line that made it."""
        # What runs inside a module during backward is a recomputation, which stays with its line.
        callers_ns = {
            line: time_ns
            for (line, phase, module), time_ns in self._cells_ns.items()
            if phase == "backward" and module is None and time_ns
        }
        whole_ns = sum(callers_ns.values())
        nodes = self._outer[self._view.autograd.maker[self._outer] != MISSING]
        # Where a model's call ends the step, the first step's nodes were made before the trace began.
        steps = max(len(np.unique(self._calls.step_of_node[nodes])), 1)
        part = min(whole_ns * steps / max(float(self.host_ns[nodes].sum()), 1), 1)
        moved_ns = 0.0
        for node in nodes.tolist():
            if (chain := self._calls.chain_of(node)) and (cost := self.lines.get(chain[-1])):
                time_ns = float(self.host_ns[node]) * part / steps
                moved_ns, cost.backward_ns = moved_ns + time_ns, cost.backward_ns + time_ns
                if module := self._class_of(node):
                    cost.by_module_ns[module] = cost.by_module_ns.get(module, 0) + time_ns
        for line, time_ns in callers_ns.items():
            taken_ns = moved_ns * time_ns / whole_ns
            self.lines[line].python_ns -= taken_ns
            self.lines[line].by_phase_ns["backward"] -= taken_ns
        for cost in self.lines.values():
            cost.by_phase_ns["backward"] = cost.by_phase_ns.get("backward", 0) + cost.backward_ns

    def _class_of(self, node: int) -> str | None:
        """The module class that a node counts for, chosen as `ModuleStack` chooses it in the job."""
        modules, scope = self._view.modules, int(self._calls.module_of_node[node])
        innermost = None
        while modules and scope != MISSING:
            path, kind = frames.module(self._view.trace.names[modules.name[scope]], ())
            innermost, scope = innermost or kind, int(modules.parent[scope])
            if path[0] == traced.OWN_CLASS and scope != MISSING:
                return kind
        return innermost

    def _add_device(self) -> None:
        """Adds the kernels, and takes off the host's waits for them. A module then counts by its kernels."""
        view = self._view
        is_wait = self._calls.has_name(WAIT.search)
        waits_ns = view.tree.sums_beneath(np.where(is_wait, view.self_ns, 0))
        for cost in self.lines.values():
            cost.by_module_ns = {}
        uses_device = (view.device_ns > 0) | ((waits_ns > 0) & (view.tree.parent == MISSING))
        for node in np.flatnonzero(uses_device & (self._calls.step_of_node < self.steps)).tolist():
            if (chain := self._calls.chain_of(node)) and (found := self.lines.get(chain[-1])):
                time_ns = int(view.device_ns[node]) / self.steps
                found.device_ns += time_ns
                if time_ns and (module := self._class_of(node)):
                    found.by_module_ns[module] = found.by_module_ns.get(module, 0) + time_ns
                if view.tree.parent[node] == MISSING:
                    waited = min(int(waits_ns[node]) / max(int(self._calls.duration_ns[node]), 1), 1)
                    waited_ns = waited * float(self.host_ns[node]) / self.steps
                    from_operators_ns = min(found.operator_ns, waited_ns)
                    found.operator_ns -= from_operators_ns
                    found.python_ns = max(found.python_ns - waited_ns + from_operators_ns, 0)
