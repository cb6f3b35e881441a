"""How long the job waits for each DataLoader, in constant memory."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace
from torch.utils.data import DataLoader

from envprof.capture.compat import data_loader
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.steps.phases import DATA, current
from envprof.messages import Message
from envprof.originals import threads
from envprof.store import snapshots

MAX_LOADERS = 32
_MAX_ITERATORS = 1024


class _Pass(NamedTuple):
    waits: snapshots.LoaderWaits
    starting_ns: int  # in `iter(loader)`


class _Fetch(threads._local):
    before_ns = 0
    is_first = False
    backlog: data_loader.Backlog | None = None


class LoaderClock(Collector):
    needs = Needs("every", [DATA])
    file = snapshots.LOADER_WAITS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._loaders: dict[tuple[int, snapshots.LoaderSettings], snapshots.LoaderWaits] = {}
        self._passes: dict[tuple[int, int], _Pass] = {}
        self._fetch = _Fetch()
        self.changed = False

    def entered(self, phase: int, subject: object) -> None:
        fetch = self._fetch
        fetch.before_ns = current.thread.totals_ns[DATA]
        fetch.is_first = data_loader.is_first_fetch(subject)
        fetch.backlog = data_loader.backlog(subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if not returned:
            return
        self.changed = True
        fetch = self._fetch
        wait_ns = current.thread.totals_ns[DATA] - fetch.before_ns
        if isinstance(subject, DataLoader):
            self._begin_pass(subject, wait_ns)
        elif running := self._passes.get(data_loader.loader_key(subject)):
            waits = running.waits
            if fetch.is_first:
                waits.first_batches += 1
                waits.first_batches_ns += running.starting_ns + wait_ns
                return
            snapshots.add_duration(waits, wait_ns)
            if (before := fetch.backlog) and (after := data_loader.backlog(subject)):
                taken_from_queue = after.set_aside - before.set_aside + 1
                waits.starved = (waits.starved or 0) + (taken_from_queue > before.queued)

    def _begin_pass(self, loader: object, starting_ns: int) -> None:
        settings, key = data_loader.settings(loader), data_loader.loader_key(loader)
        waits = self._loaders.get((key[0], settings))
        if waits is None and len(self._loaders) < MAX_LOADERS:
            waits = self._loaders[key[0], settings] = snapshots.LoaderWaits(settings, {})
        elif waits is None:
            waits = next(
                (like for like in [*self._loaders.values()][::-1] if like.settings == settings), None
            )
            text = (
                f"the job has over {MAX_LOADERS} DataLoaders; each later one is counted with an earlier one "
                "that has its settings, or left out."
            )
            self._context.note(Message("loaders-limit", text))
        self._passes.pop(key, None)
        if waits:
            if len(self._passes) >= _MAX_ITERATORS:
                self._passes.pop(next(iter(self._passes)), None)
            waits.passes += 1
            self._passes[key] = _Pass(waits, starting_ns)

    def snapshot(self) -> list[snapshots.LoaderWaits]:
        return [replace(waits, bins=waits.bins.copy()) for waits in list(self._loaders.values())]
