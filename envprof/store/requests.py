"""How `envprof capture` asks a running job for a window, through the run folder."""

from __future__ import annotations

import stat
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from envprof.originals import os, time
from envprof.store import files
from envprof.store.folder import RunFolder

ANSWERS = "answers"

# The beginnings of the names of windows outside the schedule.
ON_DEMAND = "on-demand-"
SLOW = "slow-"
HEALTHY = "healthy-"

MAX_STEPS = 10_000
_REQUESTS = "requests"
_MAX_REQUEST_BYTES = 4096


class Request(Struct, kw_only=True):
    """A request for a window. It names steps rather than a time, because ranks agree on those."""

    first_step: Annotated[int, Meta(ge=0, le=2**53)]
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)]
    lead_steps: Annotated[int, Meta(ge=0)]  # how far ahead of the job `first_step` was meant to be


class Answer(Struct, kw_only=True):
    window: str | None = None
    refusal: str | None = None  # both are None if the `ranks` option leaves this process out
    first_step: int = 0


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
    """None if the file is not a valid request. A stray file must not end the job's recording."""
    path = run.path / _REQUESTS / name
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_REQUEST_BYTES:
            return None
        return msgspec.json.decode(files.read(path), type=Request)
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None
