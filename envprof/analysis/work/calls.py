"""A trace's host events as calls that know their arguments, line, module and backward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import named, take
from envprof.analysis.trace.view import AUTOGRAD_NODE, Scopes, TraceView
from envprof.analysis.work import formulas
from envprof.store.samples import Frame
from envprof.tracefile.inputs import Inputs, Written
from envprof.tracefile.model import MISSING, Ints, Mask

MAX_NODES = 60_000  # rules see only the beginning of a longer trace
_NOTHING = Written(b"", b"", b"", b"")
_VIEWS = frozenset(
    """
    view reshape t transpose permute expand expand_as view_as unsqueeze squeeze flatten unflatten select
    slice narrow split chunk unbind detach alias as_strided size empty empty_like empty_strided
    lift_fresh _unsafe_view numpy_T mT resolve_conj resolve_neg result_type
    """.split()  # noqa: SIM905
)
_REACH = 32  # how many later nodes are searched for the one that uses a result


class Call:
    __slots__ = ("_calls", "base_name", "name", "node")

    def __init__(self, calls: Calls, node: int, name: str) -> None:
        self._calls, self.node, self.name = calls, node, name
        self.base_name = formulas.base_name(name)

    @property
    def inputs(self) -> Inputs:
        return self._calls.inputs_numbered(int(self._calls.inputs_of_node[self.node]))

    @property
    def count(self) -> formulas.Count | None:
        found = formulas.count(self.name, self.inputs)
        return self._count_by_result() if found is None and self.name == "aten::convolution" else found

    def _count_by_result(self) -> formulas.Count | None:
        """The legacy profiler records no stride or padding, so a later input stands for the result."""
        source, weight = self.inputs.shape(0), self.inputs.shape(1)
        if len(source) != len(weight) or len(source) < 3:
            return None
        transposed, after = self.is_inside("transpose"), int(self._calls.last_descendant[self.node]) + 1
        for later in self._calls.listed(np.arange(after, min(after + _REACH, len(self._calls.is_seen)))):
            output = later.inputs.shape(0)
            if len(output) == len(source) and output[:2] == (source[0], weight[transposed]):
                return formulas.convolution_to(output, self.inputs, transposed=transposed)
        return None

    @property
    def chain(self) -> tuple[Frame, ...]:
        """The user's calls that led here or, in backward, to the operator that made the autograd node."""
        return self._calls.chain_of(self.node)

    @property
    def line(self) -> Frame | None:
        return chain[-1] if (chain := self.chain) else None

    @property
    def module(self) -> str | None:
        """The class of the innermost module."""
        view, scope = self._calls.view, int(self._calls.module_of_node[self.node])
        if view.modules is None or scope == MISSING:
            return None
        return frames.module(view.trace.names[view.modules.name[scope]], ())[1]

    @property
    def in_backward(self) -> bool:
        return bool(self._calls.in_backward[self.node])

    @property
    def is_view(self) -> bool:
        return self.base_name in _VIEWS

    def is_inside(self, name: str) -> bool:
        parent = int(self._calls.view.tree.parent[self.node])
        return parent != MISSING and name in self._calls.at(parent).name

    def broadcasts(self, growth: int, least_elements: int) -> bool:
        """Whether the result is this many times as large as the largest input."""
        elements = math.prod(formulas.broadcast(*self.inputs.shapes))
        return elements >= max(growth * self.inputs.largest, least_elements)

    @property
    def top(self) -> Call:
        """The outermost operator around it, or itself."""
        top = int(self._calls.top_of_node[self.node])
        return self if top == MISSING else self._calls.at(top)

    @property
    def step(self) -> int:
        """The step's number, counted from the trace's first step."""
        return int(self._calls.step_of_node[self.node])

    @property
    def device_ns(self) -> int:
        return int(self._calls.view.total_device_ns[self.node])

    @property
    def kernels(self) -> list[str]:
        return self._calls.kernels_of(self.node)

    def inside(self) -> list[Call]:
        return self._calls.listed(np.arange(self.node + 1, self._calls.last_descendant[self.node] + 1))


class Calls:
    def __init__(self, view: TraceView, usual_dtype: str | None = None) -> None:
        self.view = view
        self._usual_dtype = usual_dtype
        self._inputs: dict[int, Inputs] = {}
        self._chains: dict[int, tuple[Frame, ...]] = {MISSING: ()}
        start_ns = view.nodes.start_ns
        self.end_ns = (
            int(np.partition(start_ns, MAX_NODES)[MAX_NODES]) if len(start_ns) > MAX_NODES else 2**63 - 1
        )
        self.is_seen: Mask = start_ns < self.end_ns

    def at(self, node: int) -> Call:
        return Call(self, node, self.view.trace.names[self.view.nodes.name[node]])

    def listed(self, nodes: Ints) -> list[Call]:
        names = self.view.trace.names
        return [
            Call(self, node, names[name])
            for node, name in zip(nodes.tolist(), self.view.nodes.name[nodes].tolist(), strict=True)
        ]

    def has_name(self, test: Callable[[str], object]) -> Mask:
        return named(self.view.trace, self.view.tree.rows, test)

    @cached_property
    def _names(self) -> list[str]:
        used = np.flatnonzero(np.bincount(self.view.nodes.name))
        return [self.view.trace.names[number] for number in used.tolist()]

    def matching(self, test: Callable[[str], object]) -> list[Call]:
        """The calls at any depth whose names pass the test, ordered by thread and then by time."""
        if not any(map(test, self._names)):  # most rules find nothing, so spare the pass over all nodes
            return []
        return self.listed(np.flatnonzero(self.has_name(test) & self.is_seen & ~self.view.is_repeat))

    def named(self, *names: str) -> list[Call]:
        """`names` are without `aten::`."""
        return self.matching({f"aten::{name}" for name in names}.__contains__)

    @cached_property
    def top_of_node(self) -> Ints:
        """For each node, the outermost of torch's operators around it, or MISSING."""
        tree, is_operator = self.view.tree, self.has_name(lambda name: name.startswith("aten::"))
        return tree.nearest(np.arange(len(tree.rows)), self.outermost_among(is_operator))

    def outermost_among(self, chosen: Mask) -> Mask:
        """Which of the chosen nodes lie inside no other chosen node."""
        tree = self.view.tree
        around = take(tree.nearest(np.arange(len(chosen)), chosen), tree.parent)
        return np.asarray(chosen & (around == MISSING))

    @cached_property
    def is_top(self) -> Mask:
        return np.asarray(self.top_of_node == np.arange(len(self.top_of_node)))

    def top_where(self, test: Callable[[Inputs], object]) -> list[Call]:
        """Those of `top` whose inputs pass the test. Each distinct list of inputs is tested once."""
        nodes = np.flatnonzero(self.is_top & self.is_seen)
        numbers = self.inputs_of_node[nodes]
        passing = [number for number in np.unique(numbers).tolist() if test(self.inputs_numbered(number))]
        return self.listed(nodes[np.isin(numbers, passing)])

    @cached_property
    def top(self) -> list[Call]:
        """The operators that Python or autograd called."""
        return self.listed(np.flatnonzero(self.is_top & self.is_seen))

    @cached_property
    def computing(self) -> list[Call]:
        """The calls in `top` that are outside backward and are not mere views, in order."""
        is_view = self.has_name(lambda name: formulas.base_name(name) in _VIEWS)
        return self.listed(np.flatnonzero(self.is_top & self.is_seen & ~self.in_backward & ~is_view))

    @cached_property
    def computing_and_views(self) -> list[Call]:
        return self.listed(np.flatnonzero(self.is_top & self.is_seen & ~self.in_backward))

    @cached_property
    def in_backward(self) -> Mask:
        return np.asarray(self.view.autograd.node != MISSING)

    @cached_property
    def top_of_work(self) -> Ints:
        """For each kernel or copy, the outermost operator that launched it."""
        return take(self.top_of_node, self.view.work.owner)

    def launching(self, test: Callable[[str], object]) -> list[Call]:
        """The calls that launched kernels or copies with such names."""
        owners = self.view.work.owner[named(self.view.trace, self.view.work.rows, test)]
        return self.listed(np.unique(owners[owners != MISSING]))

    @cached_property
    def nodes_per_step(self) -> int:
        """How far autograd's numbers move from the first step to the second."""
        numbers = self.view.autograd.sequence[self.autograd_nodes]
        steps = self.step_of_node[self.autograd_nodes]
        has_both = 0 in steps and 1 in steps
        return int(numbers[steps == 1].max() - numbers[steps == 0].max()) if has_both else 0

    @cached_property
    def autograd_nodes(self) -> Ints:
        return np.flatnonzero(self.has_name(lambda name: name.startswith(AUTOGRAD_NODE)) & self.is_seen)

    def backward_of(self, calls: Iterable[Call]) -> list[Call]:
        """The autograd nodes that these calls made."""
        makers = self.view.autograd.maker[self.autograd_nodes]
        return self.listed(self.autograd_nodes[self.covers(calls)[makers] & (makers != MISSING)])

    def covers(self, calls: Iterable[Call]) -> Mask:
        """For each node, whether it is one of the calls or lies inside one."""
        nodes = np.fromiter((call.node for call in calls), np.int64)
        ends, covered = self.last_descendant[nodes] + 1, np.zeros(len(self.is_seen), np.bool_)
        reach = int(ends.max(initial=0))
        depths = np.cumsum(np.bincount(nodes, minlength=reach + 1) - np.bincount(ends, minlength=reach + 1))
        covered[:reach] = depths[:reach] > 0
        return covered

    @cached_property
    def last_descendant(self) -> Ints:
        return self.view.tree.last_descendants()

    @cached_property
    def duration_ns(self) -> Ints:
        return self.view.nodes.end_ns - self.view.nodes.start_ns

    @cached_property
    def step_of_node(self) -> Ints:
        return self.view.trace.step_at(self.view.nodes.start_ns)

    @cached_property
    def inputs_of_node(self) -> Ints:
        return self.view.trace.arg("inputs", self.view.tree.rows)

    def inputs_numbered(self, number: int) -> Inputs:
        if number not in self._inputs:
            written = _NOTHING if number == MISSING else self.view.trace.inputs[number]
            self._inputs[number] = Inputs(written, self._usual_dtype)
        return self._inputs[number]

    @cached_property
    def line_of_node(self) -> Ints:
        return self._scope_of_node(self.view.lines)

    @cached_property
    def module_of_node(self) -> Ints:
        return self._scope_of_node(self.view.modules)

    def _scope_of_node(self, scopes: Scopes | None) -> Ints:
        return self.view.attribute(scopes).scope if scopes else np.full(len(self.is_seen), MISSING)

    def chain_of(self, node: int) -> tuple[Frame, ...]:
        return self.chain_of_scope(int(self.line_of_node[node]))

    def chain_of_scope(self, scope: int) -> tuple[Frame, ...]:
        lines, unknown = self.view.lines, []
        while scope not in self._chains and lines:
            unknown.append(scope)
            scope = int(lines.parent[scope])
        chain = self._chains[scope]
        for inner in reversed(unknown):
            assert lines
            frame = frames.place(self.view.trace.names[lines.name[inner]])
            chain = self._chains[inner] = (*chain[-15:], frame) if frame else chain
        return chain

    @cached_property
    def _work_by_node(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.view.work.owner, kind="stable")
        return self.view.work.owner[order], self.view.trace.name[self.view.work.rows[order]]

    def kernels_of(self, node: int) -> list[str]:
        owners, names = self._work_by_node
        first, end = np.searchsorted(owners, [node, self.last_descendant[node] + 1])
        return [self.view.trace.names[name] for name in names[first:end].tolist()]
