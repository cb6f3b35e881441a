"""Probes a fetch inside a DataLoader worker, which answers through shared memory."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.heap
import sys
from typing import Any

import msgspec
import torch

from envprof.capture.compat import data_loader
from envprof.capture.compat.dynamo import unseen
from envprof.capture.compat.patches import Patches
from envprof.capture.hooks import wrappers_like_importlib_bootstrap as wrappers
from envprof.capture.runtime import line_timer, procfs
from envprof.capture.steps.phases import DATA
from envprof.originals import time
from envprof.store import snapshots

_SLOTS = 3
_SLOT_BYTES = 1 << 17
# The first byte of a slot. The answer follows it and ends with a zero.
_UNUSED, _ASKED, _ANSWERED = range(3)
_SETTING = "envprof-probes"


def _inherited_settings() -> dict[str, object]:
    """multiprocessing copies these into each process that it starts, by whichever method."""
    settings: dict[str, object] = vars(multiprocessing.current_process())["_config"]
    return settings


def serve_if_this_becomes_a_worker() -> None:
    """For a child that was not forked from the job. It gets its settings only after its imports."""

    def serve(_: object) -> None:
        if arena := _inherited_settings().pop(_SETTING, None):
            WorkerProbes(arena).serve()

    if kinds := data_loader.dataset_kinds():
        Patches().wrap(
            kinds, "create_fetcher", lambda call: staticmethod(wrappers.around(call, before=serve))
        )


def _clocks_ns() -> tuple[int, int]:
    """The wall clock without this thread's waits for a core, and its time on one."""
    return time.perf_counter_ns() - (procfs.run_queue_ns() or 0), time.thread_time_ns()


class WorkerProbes:
    """Made before the workers are started. A forked one inherits it, and any other is sent its memory."""

    def __init__(self, arena: Any = None) -> None:
        self._arena = arena or multiprocessing.heap.Arena(_SLOTS * _SLOT_BYTES)
        self._shared = self._arena.buffer
        self._starts = range(0, _SLOTS * _SLOT_BYTES, _SLOT_BYTES)
        self._clocks_ns = (0, 0)

    def offer(self) -> None:
        """Passes the shared memory to every process that starts before `withdraw` is called."""
        _inherited_settings()[_SETTING] = self._arena

    def withdraw(self) -> None:
        _inherited_settings().pop(_SETTING, None)

    def ask(self) -> None:
        """Has the first worker probe its next few fetches."""
        for start in self._slots(_UNUSED):
            self._shared[start] = _ASKED

    def answered(self) -> int:
        return len(self._slots(_ANSWERED))

    def answers(self) -> list[snapshots.Probe]:
        found = []
        for start in self._slots(_ANSWERED):
            text = self._shared[start + 1 : start + _SLOT_BYTES].partition(b"\0")[0]
            with contextlib.suppress(msgspec.DecodeError):  # two loaders' workers wrote at once
                found.append(msgspec.json.decode(text, type=snapshots.Probe))
        return found

    def _slots(self, state: int) -> list[int]:
        return [start for start in self._starts if self._shared[start] == state]

    # In the worker.

    def serve(self) -> None:
        self.withdraw()
        for fetcher in data_loader.fetchers():
            fetcher.fetch = wrappers.phase(fetcher.fetch, DATA, self._fetching, self._fetched)

    @unseen
    def _fetching(self, phase: int, fetcher: object, arguments: object) -> line_timer.LineTimer | None:
        if not self._slots(_ASKED) or getattr(torch.utils.data.get_worker_info(), "id", None) != 0:
            return None
        fetch, self._clocks_ns = line_timer.LineTimer(), _clocks_ns()
        fetch.start(phase, outer=sys._getframe(2))  # the frames above the wrapper are the parent's
        return fetch

    @unseen
    def _fetched(self, fetch: line_timer.LineTimer, returned: bool, result: object) -> None:
        fetch.stop()
        probe = fetch.result({})
        unqueued_ns, cpu_ns = (now - then for now, then in zip(_clocks_ns(), self._clocks_ns, strict=True))
        probe.blocked_share = 1 - cpu_ns / max(unqueued_ns, 1)
        with contextlib.suppress(UnicodeEncodeError):  # a file name that is not UTF-8
            text = msgspec.json.encode(probe) + b"\0"
            if returned and probe.lines and len(text) < _SLOT_BYTES and (asked := self._slots(_ASKED)):
                self._shared[asked[0] + 1 : asked[0] + 1 + len(text)] = text
                self._shared[asked[0]] = _ANSWERED
                return
        for start in self._slots(_ASKED)[:1]:  # or every later fetch would be traced
            self._shared[start] = _ANSWERED
