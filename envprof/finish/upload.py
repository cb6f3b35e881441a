"""Hands a staged run to the uploader, which is a process of its own.

A storage driver needs threads, which the job cannot start while its interpreter shuts down. A separate
process also lets the job limit the wait, whatever the driver does.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import msgspec

from envprof import urls
from envprof.messages import Message
from envprof.store.folder import RunFolder
from envprof.store.remote import Place, Sender

WAIT_S = 60.0
_SLOWEST_BYTES_PER_S = 1e6
# The uploader gets the job's packages, but not the modules beside its script, which could shadow a driver's.
_START = "import sys; sys.path[:] = sys.argv[1:]; from envprof.finish.uploader import main; main()"


class Request(msgspec.Struct, kw_only=True):
    url: str
    run_path: bytes  # a file name need not be valid UTF-8
    processes: list[str]
    sender: Sender
    place: Place | None = None  # once it is known
    ended: int = 0  # the last process on a disk counts the ranks there
    latest: bool = True
    said: tuple[Message, ...] = ()


class Reply(msgspec.Struct, kw_only=True):
    error: str | None = None
    place: Place | None = None
    brief: str | None = None  # for the one process that is to print it


def send(request: Request) -> Reply:
    run = RunFolder(Path(os.fsdecode(request.run_path)))
    folders = [run.process(name) for name in request.processes]
    size_bytes = sum(file.stat().st_size for folder in folders for file in folder.files())
    wait_s = WAIT_S + size_bytes / _SLOWEST_BYTES_PER_S
    environ = {name: value for name, value in os.environ.items() if not name.startswith("PROF_")}
    search_path = [*map(str, sys.path[1:]), str(Path(__file__).parents[2])]
    try:
        # The request goes through a pipe, because anybody on the machine can read a command line.
        done = subprocess.run(
            [sys.executable, "-c", _START, *search_path],
            input=msgspec.msgpack.encode(request),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environ,
            timeout=wait_s,
        )
        return msgspec.json.decode(done.stdout.strip().rpartition(b"\n")[2], type=Reply)
    except subprocess.TimeoutExpired:
        return Reply(error=f"not done after {wait_s:.0f} s")
    except KeyboardInterrupt:
        return Reply(error="interrupted")
    except OSError as error:
        return Reply(error=f"the uploader cannot be started: {error.strerror}")
    except msgspec.DecodeError:
        return Reply(error="the uploader ended without an answer")


def failure(url: str, run: RunFolder, error: str) -> Message:
    text = f"cannot upload to {urls.public(url)} ({error}). The results are kept in {run.path}."
    return Message("upload-failed", text)
