"""One run of the job, which makes steps only when it is told to."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path

import msgspec
import psutil

from envprof import units
from envprof.capture.runtime.cgroups import Cgroups
from envprof.messages import InputError
from envprof.options.excerpt import excerpt
from envprof.tune import failures, keeper, protocol
from envprof.tune.failures import OutOfTime, RunFailed
from envprof.tune.inside import files
from envprof.tune.launcher import Launcher
from envprof.tune.protocol import Order, Plan, Report

_OUTPUT_BYTES = 64 * 1024
_ROOM_FACTOR = 1.5


@contextlib.contextmanager
def started(launcher: Launcher, plan: Plan) -> Iterator[Run]:
    """When the block ends, every process of the run has gone."""
    if time.monotonic() >= launcher.deadline_s:
        raise OutOfTime
    folder = launcher.new_folder()
    plan = msgspec.structs.replace(plan, options=launcher.options_for(folder, profiles=plan.profiles))
    (folder / protocol.PLAN_FILE).write_bytes(msgspec.msgpack.encode(plan))
    # The keeper sets these for the job. In its own environment they would start envprof there too.
    variables = [f"PROF_OPTIONS={plan.options}", f"ENVPROF_TRIAL={folder}"]
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(files.remove_checkpoint_folders, str(folder))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / protocol.SOCKET_FILE))
        listener.listen(socket.SOMAXCONN)
        process = subprocess.Popen(
            [sys.executable, keeper.__file__, *variables, "--", *launcher.command],
            env=launcher.environ_for(folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(open(folder / "output", "wb")),
            start_new_session=True,  # Ctrl-C must not reach the job's handlers
        )
        run = Run(launcher, folder, listener, process)
        stack.callback(run.end)
        yield run


class Run:
    def __init__(
        self, launcher: Launcher, folder: Path, listener: socket.socket, keeper: subprocess.Popen[bytes]
    ) -> None:
        self._launcher, self._folder, self._listener, self._keeper = launcher, folder, listener, keeper
        self._connections: list[Connection] = []
        self._ranks: dict[int, Connection] = {}
        self._paused: list[psutil.Process] = []
        self.reports: list[Report] = []  # the latest of each rank

    def await_reports(self, patience_s: float) -> Report:
        """Waits for every rank, and returns the first one's report. One that is saving ends the wait."""
        assert self._keeper.stdout
        reports: dict[int, Report] = {}
        hung_at_s = time.monotonic() + patience_s
        while not reports or len(reports) < max(each.world_size for each in reports.values()):
            left_s = min(hung_at_s, self._launcher.deadline_s) - time.monotonic()
            if left_s <= 0:
                if hung_at_s > self._launcher.deadline_s:
                    raise OutOfTime
                raise RunFailed(f"hung: its steps did not end in {units.duration(patience_s * 1e6)}")
            ready = wait([*self._connections, self._listener, self._keeper.stdout.fileno()], min(left_s, 60))
            for source in ready:
                if source is self._listener:
                    self._connections.append(Connection(self._listener.accept()[0].detach()))
                elif isinstance(source, Connection) and (report := self._receive(source)):
                    if report.is_saving:
                        return report
                    reports[report.rank] = report
            if ready == [self._keeper.stdout.fileno()]:
                raise self._why_it_ended(self._keeper.stdout.readline().decode().strip())
        self.reports = [reports[rank] for rank in sorted(reports)]
        return self.reports[0]

    def order(self, order: Order, cores: Sequence[int | None] = ()) -> None:
        """`cores` has an entry for each rank."""
        self._signal(self._paused, signal.SIGCONT)
        self._paused = []
        for rank, connection in self._ranks.items():
            core = cores[rank] if rank < len(cores) else None
            with contextlib.suppress(OSError):  # the next wait finds out why it has gone
                connection.send_bytes(msgspec.msgpack.encode(msgspec.structs.replace(order, core=core)))

    def pause(self) -> None:
        """Stops workers and threads too, or they would load batches in the other run's time."""
        self._paused = self._processes()
        self._signal(self._paused, signal.SIGSTOP)

    def peak_bytes(self) -> int | None:
        """The ranks' peaks. On a CPU, what their workers hold now is added."""
        peaks = [report.peak_bytes or 0 for report in self.reports]
        if not all(peaks):
            return None
        return sum(peaks) + (0 if self.reports[0].on_device else self._own_bytes(with_ranks=False))

    def has_room_for_another(self) -> bool:
        left = min(psutil.virtual_memory().available, Cgroups().memory_left_bytes() or sys.maxsize)
        needed = max(
            self._own_bytes(with_ranks=True), 0 if self.reports[0].on_device else self.peak_bytes() or 0
        )
        return left > _ROOM_FACTOR * needed and all(report.device_has_room for report in self.reports)

    def end(self) -> None:
        self._keeper.communicate()  # it ends the job when its stdin closes
        for connection in self._connections:
            connection.close()

    def _receive(self, connection: Connection) -> Report | None:
        try:
            report = msgspec.msgpack.decode(connection.recv_bytes(), type=Report)
        except (EOFError, OSError):
            self._connections.remove(connection)
            connection.close()
            return None
        if report.failure:
            raise failures.of_exception(report.failure)
        known = self._ranks.setdefault(report.rank, connection)
        if known.closed:
            raise RunFailed("started to make steps again in a new process, as after a rank's crash")
        if known is not connection:
            raise RunFailed("makes steps in several processes that are not the ranks of one process group")
        return report

    def _why_it_ended(self, line: str) -> Exception:
        if line and not line.lstrip("-").isdecimal():
            program = self._launcher.command[0]
            hint = "; put python before a script's name" if program.endswith(".py") else ""
            return InputError(f"cannot run {excerpt(program)}: {line}{hint}")
        with open(self._folder / "output", "rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
            return failures.of_exit(int(line or 1), output.read().decode(errors="replace"))

    def _processes(self) -> list[psutil.Process]:
        return psutil.Process(self._keeper.pid).children(recursive=True)

    def _own_bytes(self, *, with_ranks: bool) -> int:
        """The memory that its processes share with no other."""
        ranks, total = {report.pid for report in self.reports}, 0
        for process in self._processes():
            if with_ranks or process.pid not in ranks:
                with contextlib.suppress(psutil.Error):
                    total += process.memory_full_info().uss
        return total

    @staticmethod
    def _signal(processes: list[psutil.Process], number: int) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
