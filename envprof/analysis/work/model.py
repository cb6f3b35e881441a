"""The work of a step as the rules on causes see it: calls, what each costs, and what a change would gain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from envprof.analysis.rows import Floats
from envprof.analysis.trace.arrays import named
from envprof.analysis.work import formulas
from envprof.analysis.work.calls import Call, Calls
from envprof.analysis.work.replay import HostCut, Replay
from envprof.analysis.work.roofs import Roof
from envprof.store.samples import Frame
from envprof.store.traced import Settings, TracedWindow
from envprof.tracefile.model import MISSING, Ints, Mask

_MAX_SAVED = 0.97
_MAX_PYTHON_PART = 0.6  # calling operators adds at most this part to their time; the rest is Python's own


@dataclass
class LineCost:
    """For one usual step, on the host unless it says otherwise."""

    chain: tuple[Frame, ...]
    python_ns: float = 0
    operator_ns: float = 0
    backward_ns: float = 0
    device_ns: float = 0
    runs: float = 0
    by_phase_ns: dict[str, float] = field(default_factory=dict)
    by_module_ns: dict[str, float] = field(default_factory=dict)

    @property
    def host_ns(self) -> float:
        return self.python_ns + self.operator_ns + self.backward_ns

    @property
    def phase(self) -> str:
        """Where it runs, whatever its backward pass costs."""
        own_ns = dict(self.by_phase_ns)
        if "backward" in own_ns:
            own_ns["backward"] -= self.backward_ns
        return max(own_ns, key=own_ns.__getitem__, default="other")


class Gain(NamedTuple):
    share: float  # that the blamed work takes
    speedup: float | None  # None if it cannot be predicted
    saved_ns: float  # in the whole run or trace, if nothing else were the limit
    saved_share: float
    of_device: bool = False  # the shares are of the device's time


class Change(NamedTuple):
    """Removes a part of what some calls cost."""

    calls: Sequence[Call]
    part: float
    host_part: float = 0  # on a device: the part of their time on the host that goes too


@dataclass
class Work:
    """Times are for one step. A trace without steps is one step."""

    calls: Calls
    steps: float  # in the trace
    step_ns: float
    host_ns: Floats  # for each node with those inside it, less what tracing added
    on_device: bool
    roof: Roof | None = None
    window: TracedWindow | None = None  # None for a foreign trace
    lines: dict[Frame, LineCost] = field(default_factory=dict)
    in_optimizer: Mask | None = None  # for each node, where the trace has envprof's phases
    run_steps: float = 1  # how many such steps the run had
    loop_share: float = 1  # the part of the loop that such steps are, the rest being evaluation

    @property
    def settings(self) -> Settings:
        return self.window.settings if self.window else Settings()

    @cached_property
    def replay(self) -> Replay | None:
        if not self.on_device:
            return None
        replay = Replay(self.calls.view, self.calls.end_ns)
        if self.window:
            replay.fit_host(self.step_ns * self.steps)
        return replay

    @cached_property
    def device_ns(self) -> float:
        """The time of all kernels and copies."""
        return self.kernels_ns(1) if self.replay else 0

    def kernels_ns(self, parts: Floats | Mask | int) -> float:
        """The time of the kernels and copies, each multiplied by its entry in `parts`."""
        replay, view = self.replay, self.calls.view
        assert replay
        return float((view.trace.duration_ns(view.work.rows) * parts)[replay.work].sum()) / self.steps

    @cached_property
    def _node_ns(self) -> Floats:
        return (self.calls.view.total_device_ns if self.on_device else self.host_ns) / self.steps

    def _outermost(self, calls: Iterable[Call]) -> Ints:
        nodes = np.flatnonzero(covered := self.calls.covers(calls))
        parent = self.calls.view.tree.parent[nodes]
        return np.extract(~covered[parent] | (parent == MISSING), nodes)

    def cost_ns(self, calls: Iterable[Call]) -> float:
        """On the device if there is one. A call inside another of them counts once."""
        return float(self._node_ns[self._outermost(calls)].sum())

    def call_ns(self, call: Call) -> float:
        """What this one call costs, not divided by the number of steps."""
        return float(self._node_ns[call.node]) * self.steps

    def with_backward(self, calls: Sequence[Call]) -> list[Call]:
        return [*calls, *self.calls.backward_of(calls)]

    def line_ns(self, cost: LineCost) -> float:
        """What a line adds to a step. On a device, the host's time counts as far as the device idles."""
        # Kernels on several streams can add up to more than the step.
        device_weight = min(self.step_ns / max(self.device_ns, 1), 1)
        return cost.device_ns * device_weight + cost.host_ns * self.host_weight

    @cached_property
    def host_weight(self) -> float:
        host_ns = sum(cost.host_ns for cost in self.lines.values())
        return min(max(self.step_ns - self.device_ns, 0) / max(host_ns, 1), 1) if self.on_device else 1

    def lines_below(self, frame: Frame) -> list[LineCost]:
        """The line itself, and those that it calls."""
        return [cost for cost in self.lines.values() if frame in cost.chain]

    def gain(self, *changes: Change) -> Gain:
        blamed = [call for change in changes for call in change.calls]
        if not self.replay:
            saved_ns = sum(self._with_python_ns(change.calls) * change.part for change in changes)
            return self.host_gain(self._with_python_ns(blamed), saved_ns)
        owner = self.calls.view.work.owner
        kept, cuts = np.ones(len(owner)), []
        for change in changes:
            kept[self.calls.covers(change.calls)[owner] & (owner != MISSING)] = 1 - change.part
            cuts += self.host_cuts(change.calls, change.host_part)
        return self.device_gain(kept, cuts, self.cost_ns(blamed))

    def _with_python_ns(self, calls: Iterable[Call]) -> float:
        """The calls' cost, plus their part of the Python time that goes to calling and to freeing."""
        total_ns = 0.0
        for call in self.calls.listed(self._outermost(calls)):
            cost = self.lines.get(line) if (line := call.line) else None
            extra = cost.python_ns / max(cost.operator_ns + cost.backward_ns, 1) if cost else 0
            total_ns += float(self._node_ns[call.node]) * (1 + min(max(extra, 0), _MAX_PYTHON_PART))
        return total_ns

    def device_gain(self, kept: Floats, cuts: Sequence[HostCut], blamed_ns: float) -> Gain:
        """`kept` is the part that remains of each kernel and copy. The share is of their time."""
        replay = self.replay
        assert replay
        saved_ns, speedup = self.kernels_ns(1 - kept), None
        if replay.is_faithful:
            is_worth_replaying = cuts or saved_ns > 0.02 * self.device_ns
            speedup = self._in_loop(replay.speedup(kept, cuts) if is_worth_replaying else 1)
        whole_ns = max(self.device_ns, 1)
        by_replay_ns = self.step_ns * (1 - 1 / speedup) if speedup else 0
        return Gain(
            min(blamed_ns / whole_ns, 1),
            speedup,
            max(saved_ns, by_replay_ns) * self.run_steps,
            saved_ns / whole_ns,
            of_device=True,
        )

    def host_gain(self, blamed_ns: float, saved_ns: float) -> Gain:
        """For time on the host, of which a job on a device loses only as much as the device idles."""
        most_ns = max(self.step_ns - self.device_ns, 0) if self.on_device else self.step_ns
        return self.step_gain(min(blamed_ns, most_ns), min(saved_ns, most_ns))

    def step_gain(self, blamed_ns: float, saved_ns: float) -> Gain:
        """For time that comes straight off the step."""
        return gain_of(blamed_ns, saved_ns, self.step_ns / self.loop_share, self.run_steps)

    def host_cuts(self, calls: Iterable[Call], part: float) -> list[HostCut]:
        nodes, chosen = self.calls.view.nodes, self._outermost(calls if part else ())
        spans = zip(nodes.start_ns[chosen].tolist(), nodes.end_ns[chosen].tolist(), strict=True)
        return [HostCut(start_ns, end_ns, part) for start_ns, end_ns in spans]

    def kernel_gain(self, test: Callable[[str], object], part: float) -> Gain:
        """For the kernels with such names, whether or not the trace ties them to operators."""
        is_blamed = named(self.calls.view.trace, self.calls.view.work.rows, test)
        return self.device_gain(np.where(is_blamed, 1.0 - part, 1.0), (), self.kernels_ns(is_blamed))

    def host_calls_gain(self, calls: Sequence[Call], part: float) -> Gain:
        """For calls that cost a job on a device only the host's time."""
        replay, host_ns = self.replay, float(self.calls.duration_ns[self._outermost(calls)].sum())
        assert replay
        found = gain_of(host_ns, part * host_ns, replay.measured_ns)
        speedup = self._in_loop(
            replay.speedup(np.ones(len(self.calls.view.work.rows)), self.host_cuts(calls, part))
        )
        saved_ns = found.saved_ns / self.steps * self.run_steps
        return found._replace(speedup=speedup if replay.is_faithful else None, saved_ns=saved_ns)

    def _in_loop(self, speedup: float) -> float:
        return round(1 / (1 - self.loop_share * (1 - 1 / max(speedup, 1))), 3)

    @cached_property
    def matrix_calls(self) -> list[Call]:
        """Products, convolutions and fused attention, without those inside another."""
        calls = [call for call in self.calls.matching(formulas.is_matrix) if call.count]
        return self.calls.listed(self._outermost(calls))

    def matrix_calls_in(self, calls: Iterable[Call]) -> list[Call]:
        covered = self.calls.covers(calls)
        return [call for call in self.matrix_calls if covered[call.node]]

    @cached_property
    def optimizer_calls(self) -> list[Call]:
        calls, is_update = self.calls, self.in_optimizer
        if is_update is None:
            ranges = calls.matching(lambda name: name.startswith("Optimizer.step#"))
            is_update = calls.covers(ranges) & ~calls.in_backward
        elif self.settings.trainer == "lightning":  # its closure runs the user's step inside that phase
            is_update = is_update & _after_backward(calls)
        return calls.listed(np.flatnonzero(is_update & calls.is_top & calls.is_seen))

    @cached_property
    def optimizer_nodes(self) -> set[int]:
        return {call.node for call in self.optimizer_calls}

    @cached_property
    def recomputed_calls(self) -> list[Call]:
        """Operators in backward that a module or a line of Python called."""
        view = self.calls.view
        scopes = [each for each in (view.modules, view.lines) if each]
        is_called = np.zeros(len(view.tree.rows), np.bool_)
        for each in scopes:
            found = view.attribute(each)
            is_called |= (found.scope != MISSING) & (
                each.start_ns[found.scope] >= view.nodes.start_ns[view.autograd.node]
            )
        return self.calls.listed(np.flatnonzero(is_called & self.calls.in_backward & self.calls.is_top))

    def least_flops_ns(self, call: Call, efficiency: float) -> float | None:
        peak = self.roof.peak(call.inputs.dtype) if self.roof else None
        return 1e9 * call.count.flops / peak / efficiency if peak and call.count else None

    def least_ns(self, call: Call, efficiency: float) -> float | None:
        """What the call would take at this share of the roof."""
        found, roof = call.count, self.roof
        if found is None or roof is None or not (peak := roof.peak(call.inputs.dtype)):
            return None
        return 1e9 * max(found.flops / peak, found.size_bytes / (roof.bytes_per_s or np.inf)) / efficiency


def _after_backward(calls: Calls) -> Mask:
    """Which nodes begin after the last node of their step's backward pass."""
    start_ns, steps = calls.view.nodes.start_ns, calls.step_of_node
    last_ns = np.zeros(int(steps.max()) + 1, np.int64)
    np.maximum.at(last_ns, steps[calls.in_backward], start_ns[calls.in_backward])
    return np.asarray(start_ns > last_ns[steps])


def gain_of(blamed_ns: float, saved_ns: float, whole_ns: float, times: float = 1) -> Gain:
    saved = min(max(saved_ns, 0) / max(whole_ns, 1), _MAX_SAVED)
    share = min(max(blamed_ns / max(whole_ns, 1), saved), 1)
    return Gain(share, round(1 / (1 - saved), 3), saved_ns * times, saved)


def of_foreign_trace(calls: Calls, roof: Roof | None) -> Work | None:
    view = calls.view
    if not len(view.tree.rows) and not len(view.work.rows):
        return None
    work = Work(
        calls, 1, 0, calls.duration_ns.astype(np.float64), on_device=bool(len(view.work.rows)), roof=roof
    )
    if work.replay:
        work.step_ns = work.replay.measured_ns
    else:
        work.step_ns = float(min(view.nodes.end_ns.max(), calls.end_ns) - view.nodes.start_ns.min())
    return work
