"""What the page draws. Its size does not depend on the length of the run."""

from __future__ import annotations

from collections.abc import Sized
from typing import Literal

from msgspec import Struct

MarkKind = Literal["slow", "recorded", "evaluation"]
MemoryKind = Literal["host", "device_allocated", "device_reserved"]
LaneKind = Literal["phases", "lines", "modules", "ranges", "operators", "stream"]


class Marks(Struct, kw_only=True):
    steps: int
    points: list[int]  # the positions of the points that hold such a step


class StepSeries(Struct, kw_only=True):
    """Point `i` stands for `steps_per_point` steps from `first_step + i * steps_per_point`."""

    first_step: int
    last_step: int
    steps_per_point: int
    mean_us: list[float | None]
    longest_us: list[float | None]
    phase_mean_us: dict[str, list[float | None]]
    marks: dict[MarkKind, Marks]
    memory_bytes: dict[MemoryKind, list[int | None]]  # the highest reading

    def __post_init__(self) -> None:
        series: list[Sized] = [self.longest_us, *self.phase_mean_us.values(), *self.memory_bytes.values()]
        if not self.mean_us or self.steps_per_point < 1 or {*map(len, series)} != {len(self.mean_us)}:
            raise ValueError("the step series do not have the same points")


class FlameNode(Struct, array_like=True):
    depth: int
    time_us: int  # with its callees
    function: str
    file: str
    line: int | None  # None in a library, where a node stands for the whole function


class Flame(Struct, kw_only=True):
    scope: Literal["steps", "startup"]  # after step 0, or up to its end
    samples: int
    time_us: int
    nodes: list[FlameNode]  # each followed by its callees, longest first


class Span(Struct, array_like=True, gc=False):
    row: int  # in its lane
    start_us: float
    duration_us: float
    name: int  # a position in `Timeline.names`
    events: int  # above 1, it stands for short neighbours and has the name of the longest


class Lane(Struct, kw_only=True):
    kind: LaneKind
    title: str
    spans: list[Span]  # in the order of their starts


class Timeline(Struct, kw_only=True):
    """One recorded step. Times count from its beginning, and include the cost of recording."""

    step: int | None  # None for a whole trace without steps
    step_us: float  # on the host
    duration_us: float  # until the work that it launched was done
    events: int  # with those that no span stands for
    names: list[str]
    lanes: list[Lane]
    trace: str | None = None  # the file of a traced step, inside the process's folder

    def __post_init__(self) -> None:
        names = (span.name for lane in self.lanes for span in lane.spans)
        if not self.duration_us > 0 or not all(0 <= name < len(self.names) for name in names):
            raise ValueError("the timeline has no length, or a span without a name")


class SourceFile(Struct, kw_only=True):
    """The text around the lines that the summary names."""

    file: str
    lines: dict[int, str]  # by their numbers
    changed: bool = False  # it was written after the job began, so its lines may have moved


class Charts(Struct, kw_only=True):
    steps: StepSeries | None = None
    flames: list[Flame] = []
    timeline: Timeline | None = None
    source: list[SourceFile] = []
