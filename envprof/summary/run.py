"""A run and its processes."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from envprof.messages import Message
from envprof.summary.activity import Evaluation, Segment, Serving, Throughput, Wall
from envprof.summary.baseline import Baseline
from envprof.summary.charts import Charts
from envprof.summary.detail import Detail
from envprof.summary.findings import Checkup, Finding
from envprof.summary.live import Live
from envprof.summary.profiles import Profiles, Region
from envprof.summary.trace import Device, Operator, TraceDetail
from envprof.summary.work import CriticalPath, Efficiency, Hotspot, MemoryByKind, ModuleClass

FORMAT_VERSION = 1

Status = Literal["running", "finished", "failed", "terminated", "unfinished"]


class PhaseShare(Struct, kw_only=True):
    data: float | None = None
    forward: float | None = None
    backward: float | None = None
    optimizer: float | None = None
    other: float | None = None


class Steps(Struct, kw_only=True):
    count: int
    source: str | None = None
    median_us: float | None = None
    mean_us: float | None = None
    p95_us: float | None = None
    max_us: float | None = None
    phase_share: PhaseShare | None = None
    in_statistics: int | None = None
    with_evaluation: int | None = None
    first_us: float | None = None
    total_us: float | None = None


class Window(Struct, kw_only=True):
    name: str
    steps: list[int]
    complete: bool
    in_tables: bool
    trace: str | None
    files: list[str] = []
    thread: str | None = None


class Cost(Struct, kw_only=True):
    """What envprof cost this process."""

    starting_us: float | None
    saving_us: float | None
    analysis_us: float | None = None
    recorded_step_median_us: float | None
    unrecorded_step_median_us: float | None


class Process(Struct, kw_only=True):
    """One profiled process, or one foreign trace file."""

    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    pid: int | None = None
    attempt: int | None = None
    path: str | None = None
    device: str | None = None
    options: dict[str, Any] | None = None
    versions: dict[str, str | None] | None = None
    hardware: dict[str, Any] | None = None
    script: str | None = None
    started_us: int | None = None
    startup_us: float | None = None
    elapsed_us: float | None = None
    cost: Cost | None = None
    peak_memory_bytes: int | None = None
    status: Status
    messages: list[Message] = []
    steps: Steps
    wall: Wall | None = None
    throughput: Throughput | None = None
    evaluation: Evaluation | None = None
    segments: list[Segment] | None = None
    serving: Serving | None = None
    traced_steps: list[int] | None = None  # that the next five fields rest on
    hotspots: list[Hotspot] | None = None
    module_classes: list[ModuleClass] | None = None
    efficiency: Efficiency | None = None
    critical_path: CriticalPath | None = None
    memory_by_kind: MemoryByKind | None = None
    windows: list[Window] = []
    regions: list[Region] | None = None
    operators: list[Operator] | None = None
    devices: list[Device] | None = None
    trace: TraceDetail | None = None
    detail: Detail | None = None
    profiles: Profiles | None = None
    charts: Charts | None = None
    baseline: Baseline | None = None
    checkup: Checkup | None = None
    live: Live | None = None


class Summary(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    run_id: str | None = None
    parent_run_id: str | None = None
    missing_ranks: list[int] = []
    messages: list[Message] = []
    findings: list[Finding] = []
    throughput: Throughput | None = None  # summed over the ranks
    processes: list[Process]

    def last_attempt(self) -> list[Process]:
        last = max((process.attempt or 0 for process in self.processes), default=0)
        return [process for process in self.processes if (process.attempt or 0) == last]
