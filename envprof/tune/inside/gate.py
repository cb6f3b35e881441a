"""Holds the job between two steps until the command lets it go on, and times the steps that it is given."""

from __future__ import annotations

import atexit
import contextlib
import gc
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Client, Connection
from typing import NoReturn

import msgspec
import psutil
import torch

from envprof.capture.context import Collector, Needs, WindowContext
from envprof.capture.runtime import memory, user_code
from envprof.capture.steps.phases import current
from envprof.isolation import Isolated
from envprof.launch import torch_state
from envprof.originals import os, perf_counter_ns
from envprof.store.samples import Frame
from envprof.tune import protocol
from envprof.tune.inside import devices, files, survey
from envprof.tune.inside.values import Values
from envprof.tune.protocol import Order, Plan, Report


class Line:
    """This process's connection to the command."""

    def __init__(self, folder: str) -> None:
        self._address = os.path.join(folder, protocol.SOCKET_FILE)
        self._connections: dict[int, Connection] = {}  # by PID, since a forked child needs its own

    def ask(self, report: Report) -> Order:
        try:
            if (pid := os.getpid()) not in self._connections:
                self._connections[pid] = Client(self._address)
            self._connections[pid].send_bytes(msgspec.msgpack.encode(report))
            return msgspec.msgpack.decode(self._connections[pid].recv_bytes(), type=Order)
        except (OSError, EOFError):
            _die()

    def fail(self, error: Exception) -> NoReturn:
        self.ask(_new_report(failure=f"{type(error).__name__}: {error}".partition("\n")[0]))
        _die()


class Gate(Collector):
    needs = Needs("every")

    def __init__(
        self,
        context: WindowContext,
        plan: Plan,
        line: Line,
        values: Values,
        exit_hooks: list[Callable[[], None]],
    ) -> None:
        self._context, self._plan, self._line, self._values = context, plan, line, values
        self._exit_hooks = exit_hooks
        self._pid = os.getpid()
        self._until_step = 1 if plan.profiles else plan.warm_up_steps
        self._has_stepped = False
        self._saving_places: set[tuple[Frame, ...]] = set()
        self._start_clock()
        if plan.profiles:
            files.before_saving = self._stop_before_saving

    def step_began(self, step: int | None) -> None:
        if not step:
            self._start_clock()
            return
        if not self._has_stepped:
            self._has_stepped = True
            # COMPAT: these run before atexit's hooks, which a job that crashes or ends must not reach.
            threading._register_atexit(self._drop_the_jobs_exit_hooks)  # type: ignore[attr-defined]
        if step >= self._until_step and self._context.rows.numbering >= self._plan.numbering:
            self._wait(step)

    def _wait(self, step: int) -> None:
        if not self._plan.profiles:
            devices.synchronize()
        elapsed_ns = self._now_ns() - self._since_ns
        with self._context.own_work(current.thread):
            is_first = not self._plan.profiles and self._until_step == self._plan.warm_up_steps
            if is_first:
                gc.collect()  # the imports have made one full collection due, at some step or other
            order = self._line.ask(self._report(step, elapsed_ns))
            _move_to(order.core)
        if order.surveys:
            self._survey()
        self._until_step = order.until_step
        self._start_clock()

    def _report(self, step: int, elapsed_ns: int) -> Report:
        rows, report = self._context.rows, _new_report()
        report.step, report.numbering = step, rows.numbering
        report.elapsed_s = elapsed_ns / 1e9
        report.compile_s = (rows.counters.compile_ns - self._compiled_ns) / 1e9
        report.losses, report.outputs = self._values.losses, self._values.outputs
        if not self._plan.profiles:
            device_bytes = devices.peak_bytes()
            report.peak_bytes, report.on_device = device_bytes or memory.peak_bytes(), bool(device_bytes)
            report.device_has_room = devices.has_room_for_another()
            report.core = psutil.Process().cpu_num() if sys.platform == "linux" else None
        return report

    def _survey(self) -> NoReturn:
        self._run_own_exit_hooks()
        report = _new_report()
        if report.rank == 0:
            with Isolated():
                report.survey = survey.survey(self._context.identity.run.path)
        self._line.ask(report)
        _die()

    def _stop_before_saving(self) -> None:
        """This may be the final saving, unless the same line has saved before, in the first few steps."""
        thread, rows = current.thread, self._context.rows
        if thread.busy or thread is not rows.thread or self._context.ending or os.getpid() != self._pid:
            return
        place = user_code.chain(sys._getframe())
        if (rows.step or 0) >= protocol.MIN_STEPS and place not in self._saving_places:
            report = _new_report()
            report.is_saving = True
            self._line.ask(report)
        if rows.step:
            self._saving_places.add(place)

    def _drop_the_jobs_exit_hooks(self) -> None:
        if os.getpid() == self._pid:
            atexit._clear()
            # COMPAT: without its hook, `weakref.finalize` would run in an interpreter that is half gone.
            atexit.register(weakref.finalize._exitfunc)  # type: ignore[attr-defined]
            atexit.register(self._run_own_exit_hooks)

    def _run_own_exit_hooks(self) -> None:
        while self._exit_hooks:
            self._exit_hooks.pop()()

    def _start_clock(self) -> None:
        self._since_ns, self._compiled_ns = self._now_ns(), self._context.rows.counters.compile_ns

    def _now_ns(self) -> int:
        """It stands still while envprof works, as it does around a fork."""
        return perf_counter_ns() - self._context.saving_ns


def _new_report(failure: str | None = None) -> Report:
    rank, world_size = torch_state.distributed_rank() or (0, 1)
    return Report(pid=os.getpid(), rank=rank, world_size=world_size, failure=failure)


def _move_to(core: int | None) -> None:
    """Moves this thread, and leaves it free to move on. With several threads, the core may be another's."""
    if core is not None and torch.get_num_threads() == 1 and sys.platform == "linux":
        with contextlib.suppress(OSError):
            if core in (allowed := os.sched_getaffinity(0)):
                os.sched_setaffinity(0, {core})
                os.sched_setaffinity(0, allowed)


def _die() -> NoReturn:
    os.kill(os.getpid(), signal.SIGKILL)
    os._exit(1)
