"""The files that tell what kind of job a process ran: its batches, segments, serving and memory."""

from __future__ import annotations

import math

from msgspec import Struct, field

OUTSIDE_STEPS = "outside-steps"
BATCHES = "batches"
SEGMENTS = "segments"
SERVING = "serving"
CENSUSES = "censuses"


class OutsideSteps(Struct, kw_only=True):
    """The time before step 0 and after the last step. It is written when the process ends."""

    imported_ns: int  # when `import torch` had returned, since the process started
    own_before_ns: int = 0  # envprof's, after its start
    idle_before_ns: int = 0
    unfinished_step: dict[str, int] | None = None  # by column, as a row of the step log


class Batch(Struct, array_like=True):
    """What the model was given in one step."""

    step: int
    weight: int  # how many steps it stands for
    shape: list[int]  # of the first input
    samples: int | None  # in all of the step's passes
    tokens: int | None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Batches(Struct, kw_only=True):
    batches: list[Batch]
    evaluation_size: int | None = None  # the batch of the first call without gradients, in a job that trains
    evaluates_with_gradients: bool = False


class Segment(Struct, array_like=True):
    first_step: int
    model: str | None
    parameters: int


class Serving(Struct, kw_only=True):
    """The model calls of a job that answers requests."""

    calls: int = 0
    threads: int = 0
    most_in_flight: int = 0
    in_calls_ns: int = 0  # summed over the threads
    busy_ns: int = 0  # with at least one call in flight
    span_ns: int = 0  # from the start of the first call to the end of the last
    # These come from samples taken with no call in flight.
    between_ns: int = 0
    waiting_between_ns: int = 0
    waiting_before_ns: int = 0
    waiting_after_ns: int = 0


class Census(Struct, kw_only=True):
    """What the process held as a step began. One is taken whenever memory has grown much."""

    step: int
    rss_bytes: int
    heap_bytes: int | None  # that malloc has handed out
    tensor_bytes: int  # on the host
    device_tensor_bytes: int
    graph_nodes: int
    graph_is_cut: bool = False  # there are more nodes than were counted
    python_blocks: int
    holders: list[str] = field(default_factory=list)  # the kinds of container that hold the growth
