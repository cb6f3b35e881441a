"""The files through which a job and its helper talk, so that neither can block the other.

They lie in a private temporary folder: a tracker's address may hold a password, and a run folder may move.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from envprof.messages import storable
from envprof.store import files

_T = TypeVar("_T")
_MAX_ERROR_CHARS = 200
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]*@")


class Request(msgspec.Struct, kw_only=True):
    """What the job wants now. Paths are bytes, because a file name need not be valid UTF-8."""

    tracker: str
    pid: int
    created_s: float
    run_path: bytes = b""
    process: str = ""  # the name of the job's own folder in the run
    uploaded: bool = False  # the run will be uploaded, and its local copy removed
    claim: bytes | None = None  # a folder that the helper removes as it ends
    target: tuple[str, str] | None = None  # MLflow's address and run id
    reports: int = 0  # how many times it has asked for the run's summary and page to be sent
    ended: bool = False


class Reply(msgspec.Struct, kw_only=True):
    pid: int
    created_s: float
    reports: int = 0  # how many of those requests are done, or have failed
    error: str | None = None  # the first one
    # For wandb, whose run only the job can reach.
    recent: dict[str, float] | None = None
    whole_run: dict[str, float | str] | None = None


@dataclass(frozen=True)
class Mailbox:
    path: Path

    @property
    def page(self) -> Path:
        return self.path / "report.html"

    def put(self, letter: Request | Reply) -> None:
        files.write_atomically(self.path / type(letter).__name__, msgspec.msgpack.encode(letter))

    def get(self, kind: type[_T]) -> _T | None:
        try:
            return msgspec.msgpack.decode(files.read(self.path / kind.__name__), type=kind)
        except FileNotFoundError:
            return None


def described(error: BaseException) -> str:
    """On one short line, without the user and password of a URL."""
    text = _CREDENTIALS.sub("", " ".join(str(error).split()))[:_MAX_ERROR_CHARS]
    return storable(f"{type(error).__name__}: {text}")
