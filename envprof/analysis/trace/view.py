"""One trace's host events, with what several parts need to know of them, each worked out on first use."""

from __future__ import annotations

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import groups, named, sum_by, take
from envprof.analysis.trace.launches import DeviceWork
from envprof.analysis.trace.nesting import Tree, nest, repeats, self_times_ns
from envprof.store import samples
from envprof.tracefile.model import MISSING, Ints, Kind, Mask, Trace

AUTOGRAD_NODE = "autograd::engine::evaluate_function: "


class Scopes:
    """Nested events, and which of them was innermost at some moment."""

    def __init__(self, trace: Trace, tree: Tree) -> None:
        self.rows, self.parent = tree.rows, tree.parent
        self.name: Ints = trace.name[tree.rows]
        self.thread: Ints = trace.thread[tree.rows]
        self.start_ns: Ints = trace.start_ns[tree.rows]
        self.end_ns: Ints = trace.end_ns[tree.rows]

    def around(self, thread: Ints, from_ns: Ints, until_ns: Ints) -> Ints:
        """The innermost node on each thread that lasts through each stretch, or MISSING."""
        found = np.full(len(thread), MISSING, dtype=np.int64)
        for which, positions in groups(thread):
            first, end = np.searchsorted(self.thread, [which, which + 1])
            begun = np.searchsorted(self.start_ns[first:end], from_ns[positions], side="right")
            found[positions] = np.where(begun > 0, first + begun - 1, MISSING)
        searching = np.flatnonzero(found != MISSING)
        while len(searching := searching[self.end_ns[found[searching]] < until_ns[searching]]):
            found[searching] = self.parent[found[searching]]
            searching = searching[found[searching] != MISSING]
        return found


class Attribution(NamedTuple):
    """For each host event, the line or module call that it counts for."""

    scope: Ints
    is_backward: Mask


class Autograd(NamedTuple):
    """For each host event: the autograd node around it, the operator that made that, and its own number."""

    node: Ints
    maker: Ints
    sequence: Ints


class TraceView:
    def __init__(self, trace: Trace, tree: Tree, work: DeviceWork) -> None:
        self.trace, self.tree, self.work = trace, tree, work

    @cached_property
    def nodes(self) -> Scopes:
        return Scopes(self.trace, self.tree)

    @cached_property
    def self_ns(self) -> Ints:
        return self_times_ns(self.trace, self.tree)

    @cached_property
    def is_repeat(self) -> Mask:
        return repeats(self.tree, self.nodes.name)

    @cached_property
    def device_ns(self) -> Ints:
        """Of the work that each node launched. Work without a launch goes to its operator."""
        node_of_row = np.full(len(self.trace.kind), MISSING, dtype=np.int64)
        node_of_row[self.tree.rows] = np.arange(len(self.tree.rows))
        launch = take(node_of_row, self.work.launch)
        return self.device_ns_by(np.where(launch == MISSING, self.work.owner, launch))

    def device_ns_by(self, node: Ints) -> Ints:
        """Sums the device work by `node`, which has a node or MISSING for each piece of it."""
        return sum_by(node + 1, self.trace.duration_ns(self.work.rows), len(self.tree.rows) + 1)[1:]

    @cached_property
    def total_device_ns(self) -> Ints:
        return self.tree.sums_beneath(self.device_ns)

    @cached_property
    def _python(self) -> Ints:
        return self.trace.rows(Kind.PYTHON)

    @cached_property
    def lines(self) -> Scopes | None:
        """The frames of the user's code."""
        are_exact = frames.are_exact(self.trace)
        is_users_file = cache(lambda file: are_exact or samples.is_users(file, None))

        def is_users(name: str) -> bool:
            return (frame := frames.place(name)) is not None and is_users_file(frame.file)

        return self._scopes(named(self.trace, self._python, is_users))

    @cached_property
    def modules(self) -> Scopes | None:
        return self._scopes(named(self.trace, self._python, frames.is_module))

    def _scopes(self, chosen: Mask) -> Scopes | None:
        return Scopes(self.trace, nest(self.trace, self._python[chosen])) if chosen.any() else None

    def attribute(self, scopes: Scopes) -> Attribution:
        """The innermost scope. In backward, that of the operator which made the autograd node."""
        nodes = self.nodes
        direct = scopes.around(nodes.thread, nodes.start_ns, nodes.start_ns + 1)
        autograd_node, maker, _ = self.autograd
        made_in = take(direct, maker)
        # A hook, a custom backward or a recomputation has scopes of its own.
        called_back = (direct != MISSING) & (scopes.start_ns[direct] >= nodes.start_ns[autograd_node])
        is_backward = (made_in != MISSING) & ~called_back
        return Attribution(np.where(is_backward, made_in, direct), is_backward)

    @property
    def has_backward(self) -> bool:
        return bool((self.autograd.maker != MISSING).any())

    @cached_property
    def autograd(self) -> Autograd:
        trace, tree, start_ns = self.trace, self.tree, self.nodes.start_ns
        is_node = named(trace, tree.rows, lambda name: name.startswith(AUTOGRAD_NODE))
        under = tree.nearest(np.arange(len(tree.rows)), is_node).astype(np.int64)
        sequence = trace.arg("sequence", tree.rows)
        # The legacy profiler numbers only the backward function below each node.
        is_function = named(
            trace, tree.rows, {name.partition(AUTOGRAD_NODE)[2] for name in trace.names}.__contains__
        )
        functions = np.flatnonzero(
            is_function & (sequence >= 0) & (tree.parent == under) & (under != MISSING)
        )
        sequence[under[functions]] = sequence[functions]
        numbered = np.flatnonzero(sequence >= 0)
        # The backward function below an autograd node repeats its number.
        makes = sequence[numbered] != take(sequence, under[numbered])
        # An operator has the number that the next node will get, so a node's maker is the last operator
        # before it in this order. It has a lower number if it made several nodes.
        order = np.lexsort((start_ns[numbered], sequence[numbered]))
        numbered, makes = numbered[order], makes[order]
        latest = np.maximum.accumulate(np.where(makes, np.arange(len(numbered)), MISSING))
        maker = np.full(len(tree.rows), MISSING, dtype=np.int64)
        maker[numbered] = take(numbered, latest)
        maker[start_ns[maker] > start_ns] = MISSING  # another thread's, which counts for itself
        return Autograd(under, take(maker, under), sequence)
