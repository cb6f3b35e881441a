"""What the wrappers write and read on the fast path. See `fast_path`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from envprof.capture.steps.counters import Counters

# An entry can have one of these in place of its phase.
BEFORE_CLOSURE = -1  # the part of an optimizer's step before it calls its closure
FETCH = -2  # a fetch begins; the number of its loader stands in place of the start


class Fetches(NamedTuple):
    """How the fast path counts fetches from the iterators that a collector already knows."""

    sources: Mapping[int, int]  # by the id of a living iterator, the number of its loader
    add: Callable[[Sequence[tuple[int, int]]], None]  # takes each fetch's loader and step


class _Position(Protocol):
    step: int | None
    counters: Counters


@dataclass(slots=True)
class EventLog:
    """Lasts for one stretch of steps on the fast path."""

    position: _Position  # the wrappers keep its step current
    sources: Mapping[int, int]  # as in `Fetches`
    judge: Callable[[object, bool, bool], int]  # the step rule's
    # The step that reaches one of these limits ends on the slow path.
    until_step: float
    until_ns: int
    until_off_core_ns: int
    # A step can end without reading the CPU clocks if it is shorter than this, and no reading is due.
    short_ns: int
    long_at_ns: int
    # The thread's totals by phase as far as the entries have been read, and the optimizer's when it returned.
    totals_ns: list[int]
    optimizer_ns: int
    cpu_due_ns: int = 0
    # An entry is a phase, its start and its end. An optimizer's goes on with its id (0 for the primary)
    # and the last six fields of a `ClockReading`. It is flat, since tuples would hasten the job's next GC.
    entries: list[int] = field(default_factory=list)
    stepped_in: dict[int, int] = field(default_factory=dict)  # by another optimizer's id, its latest step
