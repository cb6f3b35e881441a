"""Counts what the process holds whenever its memory has grown much, to find what causes the growth."""

from __future__ import annotations

import collections
import gc
import sys
from collections.abc import Callable
from typing import Any

from envprof.capture.compat import autograd_graph, objects
from envprof.capture.context import Collector, WindowContext
from envprof.capture.runtime import memory
from envprof.capture.steps.phases import current
from envprof.store import activity, steps

_FIRST_STEP = 10
_FIRST_RISE_BYTES = 12_000_000  # each later census needs the growth so far to double
_MAX_CENSUSES = 10
_MIN_STEPS_BETWEEN = 3
_HELD_SAMPLE = 8
_MIN_HELD = 3
_MAIN_PART = 0.3  # of the growth, or of the new tensors with graphs
_PROBED_AFTER = (2, 4)  # censuses


class Censuses(Collector):
    """A census looks at every object that the garbage collector knows, which takes about 50 ms."""

    file = activity.CENSUSES

    def __init__(self, context: WindowContext, look_for_lists: Callable[[], None]) -> None:
        self._look_for_lists = look_for_lists
        self.changed = False
        self._context = context
        self._taken: list[activity.Census] = []
        self._base_bytes: int | None = None
        self._due_bytes = 0
        self._known: set[int] = set()  # the ids of the tensors at the last census

    def step_began(self, step: int | None) -> None:
        rows = self._context.rows
        if not step or step < _FIRST_STEP or rows.flags & steps.RECORDED:
            self._base_bytes = None
            if not step:
                self._taken = []
            return
        held_bytes = rows.counters.rss_bytes + rows.counters.device_allocated_bytes
        if self._base_bytes is None:
            self._base_bytes, self._due_bytes = held_bytes, held_bytes + _FIRST_RISE_BYTES
        is_soon = bool(self._taken) and step < self._taken[-1].step + _MIN_STEPS_BETWEEN
        if held_bytes >= self._due_bytes and not is_soon and len(self._taken) < _MAX_CENSUSES:
            self._due_bytes = 2 * held_bytes - self._base_bytes
            with self._context.own_work(current.thread):
                self._taken = [*self._taken, self._take(step)]
            self.changed = True
            if len(self._taken) in _PROBED_AFTER:
                self._look_for_lists()

    def _take(self, step: int) -> activity.Census:
        blocks, heap_bytes = sys.getallocatedblocks(), memory.heap_bytes()
        tensors = objects.live_tensors()
        host_bytes, device_bytes = objects.storage_bytes(tensors)
        nodes = len(autograd_graph.nodes(tensors))
        new = [tensor for tensor in tensors if id(tensor) not in self._known] if self._taken else []
        self._known = set(map(id, tensors[:100_000]))
        del tensors
        before_bytes = sum(last.tensor_bytes + last.device_tensor_bytes for last in self._taken[-1:])
        return activity.Census(
            step=step,
            rss_bytes=memory.resident_bytes() or 0,
            heap_bytes=heap_bytes,
            tensor_bytes=host_bytes,
            device_tensor_bytes=device_bytes,
            graph_nodes=nodes,
            graph_is_cut=nodes >= autograd_graph.MAX_NODES,
            python_blocks=blocks,
            holders=_holders(new, host_bytes + device_bytes - before_bytes),
        )

    def snapshot(self) -> list[activity.Census]:
        return self._taken


def _holders(new: list[Any], grown_bytes: int) -> list[str]:
    """The kinds of the containers that hold much of the growth, or many of the new tensors with graphs."""
    if len(new) < _MIN_HELD:
        return []
    facts = {id(tensor): objects.tensor_facts(tensor) for tensor in new}
    graphs = sum(has_graph for _, _, has_graph in facts.values())
    # Looking for referrers takes time for each tensor, so it is done for the largest and a few of each size.
    new.sort(key=lambda tensor: facts[id(tensor)], reverse=True)
    sample = (*new[:_HELD_SAMPLE], *new[:: len(new) // _HELD_SAMPLE + 1])
    kinds = set()
    for holder in gc.get_referrers(*sample):
        if holder is new or type(holder) not in (list, dict, collections.deque, collections.defaultdict):
            continue
        is_dict = isinstance(holder, dict)
        if is_dict and "__builtins__" in holder:  # a module's variables
            continue
        held = [value for value in list(holder.values() if is_dict else holder) if id(value) in facts]
        held_graphs = sum(facts[id(tensor)][2] for tensor in held)
        keeps_graphs = held_graphs >= max(_MIN_HELD, _MAIN_PART * graphs)
        keeps_bytes = (
            len(held) >= _MIN_HELD and sum(objects.storage_bytes(held)) >= _MAIN_PART * grown_bytes > 0
        )
        if keeps_graphs or keeps_bytes:
            kinds.add("dict" if is_dict else "list")
    return sorted(kinds)
