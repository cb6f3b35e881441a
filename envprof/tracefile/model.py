"""A trace as columns: one row per timed event, in integer nanoseconds."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envprof.messages import Message
from envprof.tracefile.inputs import Written

Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]

MISSING = -1
"""In a column of ids or amounts: the event has no such value."""


class Kind(IntEnum):
    OTHER = 0
    OPERATOR = 1
    RANGE = 2
    STEP = 3
    RUNTIME = 4
    PYTHON = 5
    KERNEL = 6
    COPY = 7
    FILL = 8
    ALLOCATION = 9  # or a release
    FRAMEWORK = 10
    HOST_MEMORY = 11
    GROUP_NOTE = 12


DEVICE_KINDS = (Kind.KERNEL, Kind.COPY, Kind.FILL)
INSTANT_KINDS = (Kind.ALLOCATION, Kind.HOST_MEMORY, Kind.GROUP_NOTE)
"""Their rows have no length. Other events without a duration get no row."""


class Payload(NamedTuple):
    """What one event knows of a collective."""

    size_bytes: int | None = None
    group: str | None = None
    group_size: int | None = None
    shapes: str = ""


@dataclass(frozen=True)
class Trace:
    """Rows are in no particular order. `name` indexes `names`; `thread` stands for a (pid, tid) pair."""

    names: list[str]
    threads: list[tuple[int | str, int | str]]
    kind: Ints
    name: Ints
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    args: dict[str, Ints]
    """The optional columns, as `events` and `detail` read them, for which some event has a value."""
    inputs: list[Written]
    """What the column `inputs` indexes."""
    shapes: list[str]
    """What the column `shapes` indexes."""
    payloads: list[Payload]
    """What the column `payload` indexes."""
    event_count: int
    """Every event in the file, with or without a row."""
    metadata: dict[str, Any]
    messages: list[Message]

    def rows(self, *kinds: Kind) -> Ints:
        wanted = np.zeros(len(Kind), dtype=np.bool_)
        wanted[list(kinds)] = True
        return np.flatnonzero(wanted[self.kind])

    def arg(self, column: str, rows: Ints) -> Ints:
        values = self.args.get(column)
        return np.full(len(rows), MISSING, dtype=np.int64) if values is None else values[rows]

    def step_number(self, row: int) -> int:
        return int(self.names[self.name[row]].partition("#")[2])

    def step_at(self, times_ns: Ints) -> Ints:
        """The position of the last step that began by each time, or 0."""
        return np.searchsorted(np.sort(self.start_ns[self.rows(Kind.STEP)])[1:], times_ns, "right")

    def duration_ns(self, rows: Ints) -> Ints:
        return self.end_ns[rows] - self.start_ns[rows]
