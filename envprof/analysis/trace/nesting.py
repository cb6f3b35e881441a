"""Which host event encloses which, by the rule that torch's own tables use."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from envprof.tracefile.model import MISSING, Ints, Mask, Trace

_VECTOR_ROUNDS = 64


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered by thread and start time, so a node's descendants directly follow it."""

    rows: Ints
    """Each node's row in the trace."""
    parent: Ints
    """Each node's parent node, or MISSING."""

    def child_counts(self) -> Ints:
        return np.bincount(self.parent + 1, minlength=len(self.parent) + 1)[1:]

    def last_descendants(self) -> Ints:
        nodes = np.arange(len(self.parent), dtype=np.int32)
        has_parent = self.parent != MISSING
        last = nodes.copy()
        np.maximum.at(last, self.parent[has_parent], nodes[has_parent])
        while not np.array_equal(further := last[last], last):
            last = further
        return last

    def sums_beneath(self, values: Ints) -> Ints:
        """Each node's value plus those of its descendants."""
        before = np.append(0, np.cumsum(values))
        return np.asarray(before[self.last_descendants() + 1] - before[:-1])

    def nearest(self, nodes: Ints, wanted: Mask) -> Ints:
        """For each of `nodes`, itself or its closest ancestor that is wanted, or MISSING, which stays so."""
        if not len(nodes):
            return nodes
        target = np.where(wanted, np.arange(len(wanted), dtype=np.int32), self.parent)
        target = np.append(target, np.int32(MISSING))
        while not np.array_equal(further := target[target], target):
            target = further
        return target[nodes]


def nest(trace: Trace, rows: Ints) -> Tree:
    """An event's parent is the latest earlier event on its thread that wholly contains it."""
    rows = rows[np.lexsort((-trace.end_ns[rows], trace.start_ns[rows], trace.thread[rows]))].astype(np.int32)
    # The last entry stands for MISSING, which contains everything.
    end_ns = np.append(trace.end_ns[rows], np.iinfo(np.int64).max)
    # An event of no length at another's very end comes after it, not inside it.
    needed_ns = trace.start_ns[rows] + 1
    np.maximum(needed_ns, end_ns[:-1], out=needed_ns)
    parent = np.arange(-1, len(rows) - 1, dtype=np.int32)
    parent[1:][np.diff(trace.thread[rows]) != 0] = MISSING
    # If a candidate parent ends too early, so does every event back to its own candidate. So jump there.
    searching = np.flatnonzero(end_ns[parent] < needed_ns)
    for _ in range(_VECTOR_ROUNDS):
        if not len(searching):
            break
        parent[searching] = candidate = parent[parent[searching]]
        searching = searching[end_ns[candidate] < needed_ns[searching]]
    for node in searching.tolist():
        while end_ns[parent[node]] < needed_ns[node]:
            parent[node] = parent[parent[node]]
    return Tree(rows, parent)


def repeats(tree: Tree, name: Ints) -> Mask:
    """As in torch, an operator that only calls itself under another overload is one call."""
    only_child = (tree.parent != MISSING) & (tree.child_counts()[tree.parent] == 1)
    return np.asarray(only_child & (name[tree.parent] == name))


def self_times_ns(trace: Trace, tree: Tree) -> Ints:
    """Each node's duration less the union of its children, which overlap when clocks are coarse."""
    children = np.flatnonzero(tree.parent != MISSING)
    children = children[np.argsort(tree.parent[children], kind="stable")]
    parent, rows = tree.parent[children], tree.rows[children]
    del children
    start_ns, end_ns = trace.start_ns[rows], trace.end_ns[rows]
    # Siblings end in the order they start; otherwise one would contain the other.
    np.maximum(start_ns[1:], end_ns[:-1], out=start_ns[1:], where=parent[1:] == parent[:-1])
    start_ns -= end_ns
    del end_ns
    self_ns = trace.duration_ns(tree.rows)
    np.add.at(self_ns, parent, start_ns)
    return self_ns
