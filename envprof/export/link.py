"""The job's end of one helper process."""

from __future__ import annotations

import contextlib
import os as job_os
import sys
from pathlib import Path

from msgspec.structs import replace

from envprof.export.mailbox import Mailbox, Reply, Request
from envprof.originals import os, threads, time
from envprof.store import system

_POLL_S = 0.02
# It forks once more so that it is no child of the job's, which may wait for all of its children. It gets the
# job's packages, but not the modules beside its script, which could shadow a client's.
_START = """
import os, sys
if os.fork():
    os._exit(0)
os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 65536))
mailbox, *sys.path[:] = sys.argv[1:]
from envprof.export.helper import main
main(mailbox)
"""


class Link:
    """Its methods may be called on any thread."""

    def __init__(self, tracker: str) -> None:
        self._request = Request(tracker=tracker, pid=os.getpid(), created_s=system.created_s())
        self._lock = threads.RLock()
        self.mailbox: Mailbox | None = None  # None until the helper is started

    def tell(self, **changes: object) -> None:
        with self._lock:
            if (request := replace(self._request, **changes)) != self._request:
                self._request = request
                if self.mailbox:
                    self.mailbox.put(request)

    def start(self) -> None:
        with self._lock:
            if self.mailbox is None:
                folder = os.path.abspath(job_os.environ.get("TMPDIR") or "/tmp")
                mailbox = Mailbox(Path(folder, f"envprof-export-{os.urandom(8).hex()}"))
                os.mkdir(mailbox.path, 0o700)
                self.mailbox = mailbox
                mailbox.put(self._request)
                _spawn(mailbox)

    def reply(self) -> Reply | None:
        return self.mailbox.get(Reply) if self.mailbox else None

    def ask_for_report(self, *, ended: bool) -> None:
        with self._lock:
            self.tell(reports=self._request.reports + 1, ended=ended)

    def await_report(self, deadline_s: float) -> Reply:
        """`deadline_s` is on the monotonic clock."""
        while True:
            reply = self.reply()
            is_alive = reply is None or system.is_alive(reply.pid, reply.created_s)
            if (reply := self.reply()) and reply.reports >= self._request.reports:
                return reply
            if not is_alive:
                raise ChildProcessError(reply.error if reply and reply.error else "its helper was killed")
            if time.monotonic() >= deadline_s:
                raise TimeoutError
            time.sleep(_POLL_S)

    def close(self) -> None:
        """A helper ends once its mailbox is gone, unless it has other ranks to follow."""
        with self._lock, contextlib.suppress(OSError):
            if mailbox := self.mailbox:
                for name in os.listdir(mailbox.path):
                    os.unlink(mailbox.path / name)
                os.rmdir(mailbox.path)


def _spawn(mailbox: Mailbox) -> None:
    """Without `subprocess`, which the job may have patched. A session of its own keeps Ctrl-C from it."""
    environ = {name: value for name, value in dict(job_os.environ).items() if not name.startswith("PROF_")}
    environ["OPENBLAS_NUM_THREADS"] = "1"
    search_path = [*map(str, sys.path[1:]), str(Path(__file__).parents[2])]
    pid = os.posix_spawn(
        sys.executable,
        [sys.executable, "-c", _START, str(mailbox.path), *search_path],
        environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 1, 2)],
        setsid=True,
        setsigmask=(),
    )
    with contextlib.suppress(ChildProcessError):  # the job may reap its children itself
        os.waitpid(pid, 0)
