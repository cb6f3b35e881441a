"""The records of a process's log, one JSON object a line."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

from envprof.summary.run import FORMAT_VERSION

WindowKind = Literal["startup", "scheduled", "process", "traced"]  # a traced window is not logged
EndStatus = Literal["finished", "failed", "terminated"]


class _Record(Struct, tag_field="record", kw_only=True):
    pass


class Start(_Record, tag="start", kw_only=True):
    """The first line of every log."""

    format_version: int = FORMAT_VERSION
    run_id: str
    parent_run_id: str | None
    script: str
    host: str
    pid: int
    created_s: float  # the system's creation time of the process, which tells a reused PID apart
    started_us: int
    device: str
    options: dict[str, Any]
    versions: dict[str, str | None]
    hardware: dict[str, Any]


class Placement(_Record, tag="placement", kw_only=True):
    """The process's rank in its job. The last such record counts, because a rank can become known late."""

    rank: int | None = None
    world_size: int | None = None
    attempt: int = 0
    # Replaces the first record's, because a process can learn its run together with its rank.
    run_id: str | None = None
    launch: str | None = None  # the same on all of a launch's nodes


class Note(_Record, tag="message", kw_only=True):
    id: str
    text: str


class Numbering(_Record, tag="numbering", kw_only=True):
    """What counts as a step from here on. Each new numbering starts at step 0."""

    numbering: int
    source: str


class WindowSaved(_Record, tag="window", kw_only=True):
    name: str
    kind: WindowKind
    numbering: int
    first_step: int | None  # the first step that it saw any of
    steps: list[int]  # the steps that it saw whole
    complete: bool
    thread: str
    trace: str | None
    files: list[str] = []  # like `trace`, paths inside the run folder
    size_bytes: int


class End(_Record, tag="end", kw_only=True):
    status: EndStatus
    elapsed_ns: int
    peak_memory_bytes: int | None
    starting_ns: int
    saving_ns: int


Record = Start | Placement | Note | Numbering | WindowSaved | End
