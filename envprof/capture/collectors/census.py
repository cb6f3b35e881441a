"""Counts what the process holds whenever its memory has grown much, to find what causes the growth."""

from __future__ import annotations

import collections
import gc
import sys
from collections.abc import Callable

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
        return activity.Census(
            step=step,
            rss_bytes=memory.resident_bytes() or 0,
            heap_bytes=heap_bytes,
            tensor_bytes=host_bytes,
            device_tensor_bytes=device_bytes,
            graph_nodes=nodes,
            graph_is_cut=nodes >= autograd_graph.MAX_NODES,
            python_blocks=blocks,
            holders=_holders(tuple(new[:: len(new) // _HELD_SAMPLE + 1]), ours=new),
        )

    def snapshot(self) -> list[activity.Census]:
        return self._taken


def _holders(sample: tuple[object, ...], ours: object) -> list[str]:
    """The kinds of the containers that hold several of these tensors."""
    wanted = set(map(id, sample))
    kinds = set()
    for holder in gc.get_referrers(*sample) if len(sample) > 2 else ():
        if holder is not ours and type(holder) in (list, dict, collections.deque, collections.defaultdict):
            values = list(holder.values() if isinstance(holder, dict) else holder)
            if 2 * len(wanted.intersection(map(id, values))) > len(wanted):
                kinds.add("dict" if isinstance(holder, dict) else "list")
    return sorted(kinds)
