"""What a process's growing memory consists of, going by its censuses."""

from __future__ import annotations

from typing import Literal, NamedTuple

from envprof.analysis.evidence import Evidence
from envprof.store import activity

Kind = Literal["graphs", "tensors", "objects", "inputs", "fragmentation", "native"]

_MAIN_PART = 0.3  # of the growth
_OBJECT_BYTES = 48  # a small Python object
_PER_STEP = 0.25  # new nodes or objects a step; a leak may keep something from only every few steps
_INPUT_GROWTH = 1.1


class Cause(NamedTuple):
    kind: Kind
    holders: list[str]  # the kinds of container


def of(evidence: Evidence, *, on_host: bool) -> Cause | None:
    """None without two censuses."""
    taken = evidence.files.snapshot(activity.CENSUSES, list[activity.Census]) or []
    indexes = evidence.files.steps.rows["last_index"]
    taken = [census for census in taken if indexes.min() <= census.step <= indexes.max()]
    if len(taken) < 2:
        return None
    before, after = taken[max(len(taken) - 3, 0)], taken[-1]
    least = _PER_STEP * (after.step - before.step)
    if after.graph_is_cut or after.graph_nodes - before.graph_nodes >= max(least, 2):
        return Cause("graphs", after.holders)
    if not on_host:
        has_grown = after.device_tensor_bytes > before.device_tensor_bytes
        return Cause("tensors", after.holders) if has_grown else None
    main_bytes = _MAIN_PART * max(after.rss_bytes - before.rss_bytes, 1)
    blocks = after.python_blocks - before.python_blocks
    if after.tensor_bytes - before.tensor_bytes >= main_bytes:
        return Cause("tensors", after.holders)
    if blocks * _OBJECT_BYTES >= main_bytes:
        return Cause("objects", [])
    if after.heap_bytes and before.heap_bytes and after.heap_bytes - before.heap_bytes >= main_bytes:
        return Cause("objects" if blocks >= least else "native", [])  # as arrays and strings, which are large
    if inputs_grow(evidence):
        return Cause("inputs", [])
    return Cause("fragmentation", []) if after.heap_bytes else None


def inputs_grow(evidence: Evidence) -> bool:
    sizes = [batch.elements for batch in evidence.files.batches.batches]
    third = len(sizes) // 3
    if not third:
        return False
    first, middle, last = (sum(sizes[n * third : (n + 1) * third]) for n in range(3))
    return middle > _INPUT_GROWTH * first and last > _INPUT_GROWTH * middle
