"""What a running process and its readers tell each other through the run folder."""

from __future__ import annotations

import stat
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from envprof.originals import os, time
from envprof.store import files
from envprof.store.folder import RunFolder
from envprof.store.samples import Frame

ANSWERS = "answers"
BACKWARD = "backward"
PAUSE = "pause"

# The beginnings of the names of windows outside the schedule.
ON_DEMAND = "on-demand-"
SLOW = "slow-"
HEALTHY = "healthy-"

MOST_STEPS = 10_000
_REQUESTS = "requests"
_MOST_REQUEST_BYTES = 4096


class Request(Struct, kw_only=True):
    """For a window. It names steps rather than a time, because ranks agree on those."""

    first_step: Annotated[int, Meta(ge=0, le=2**53)]
    steps: Annotated[int, Meta(ge=1, le=MOST_STEPS)]
    lead_steps: Annotated[int, Meta(ge=0)]  # how far ahead of the job `first_step` was meant to be


class Answer(Struct, kw_only=True):
    window: str | None = None
    refusal: str | None = None  # neither: the `ranks` option leaves this process out
    first_step: int = 0


class BackwardTime(Struct, array_like=True):
    """The backward passes of the steps with these flags."""

    flags: int
    wall_ns: int = 0
    blocked_ns: int = 0  # the thread neither ran nor was ready to


class Thread(Struct, kw_only=True):
    name: str
    frames: list[Frame]  # outermost first


class Pause(Struct, kw_only=True):
    """The latest time that the process went without a step for far longer than usual."""

    step: int
    phase: str
    length_ns: int
    over: bool
    threads: list[Thread]  # as last seen, with the one that steps first
    library_paths: list[str]
    stacks_file: str  # in the process's folder


def length_of_hang_s(usual_step_s: float, longest_pause_s: float, least_s: float) -> float:
    """A job that has come back from a long checkpoint gets twice as long for the next."""
    return max(least_s, 10 * usual_step_s, 2 * longest_pause_s)


def write_request(run: RunFolder, request: Request) -> str:
    """Returns its name."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.json"
    (run.path / _REQUESTS).mkdir(exist_ok=True)
    files.write_atomically(run.path / _REQUESTS / name, msgspec.json.encode(request))
    return name


def request_names(run: RunFolder) -> set[str]:
    try:
        # NFS remembers for up to a minute that a name was absent, but a listing asks the server.
        if _REQUESTS not in os.listdir(run.path):
            return set()
        return {name for name in os.listdir(run.path / _REQUESTS) if name.endswith(".json")}
    except OSError:
        return set()


def read_request(run: RunFolder, name: str) -> Request | None:
    """None for anything else that lies there, which must not cost the job its recording."""
    path = run.path / _REQUESTS / name
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_REQUEST_BYTES:
            return None
        return msgspec.json.decode(files.read(path), type=Request)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
