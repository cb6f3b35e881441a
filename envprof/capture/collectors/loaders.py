"""The job's DataLoaders: their settings, their passes and, with `data_process`, each wait for a batch."""

from __future__ import annotations

import collections
import functools
import sys
import weakref
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from torch.utils.data import DataLoader

from envprof.capture.compat import data_loader
from envprof.capture.context import Collector, Context, Needs
from envprof.capture.runtime import user_code
from envprof.capture.steps.event_log import Fetches
from envprof.capture.steps.phases import DATA, current
from envprof.messages import Message
from envprof.originals import threads
from envprof.store import snapshots

MAX_LOADERS = 32
_MAX_ITERATORS = 1024
_MAX_EPOCHS = 2048
_TYPICAL_PASS = 4  # the first may only be a look at one batch


class _Known:
    """One loader, or several with the same settings once there are too many."""

    def __init__(self, loader: object, settings: snapshots.LoaderSettings) -> None:
        self.waits = snapshots.LoaderWaits(settings, {})
        self.use = snapshots.Loader(
            dataset=settings.name,
            batch_size=settings.batch_size,
            workers=settings.num_workers,
            persistent_workers=settings.persistent_workers,
            in_memory=data_loader.stacks_rows_in_memory(loader),
            chain=user_code.chain(sys._getframe()),
        )
        self.last_step: int | None = -1


class _Fetch(threads._local):
    is_first = False
    backlog: data_loader.Backlog | None = None


class Loaders(Collector):
    def __init__(self, context: Context) -> None:
        self.starting_workers = False  # a fork at this moment makes a DataLoader worker
        self.before_workers: Callable[[], None] = lambda: None
        self.after_workers: Callable[[], None] = lambda: None
        self.latest: snapshots.Loader | None = None
        self._context = context
        self._times_waits = context.options.data_process
        self._known: list[_Known] = []  # a "source" is an index into this list
        self._by_dataset: dict[tuple[int, snapshots.LoaderSettings], int] = {}
        self._passes: dict[tuple[int, int], int] = {}  # the source, by `data_loader.loader_key`
        self._sources: dict[int, int] = {}  # the same, by the id of a living iterator
        self._iterators: dict[int, weakref.ref[object]] = {}
        self._epoch_steps: collections.deque[int] = collections.deque(maxlen=_MAX_EPOCHS)
        self._fetch = _Fetch()
        fetches = Fetches(self._sources, self._count_fetches)
        self.needs = Needs("every" if self._times_waits else "slow_path", [DATA], fetches=fetches)

    def entered(self, phase: int, subject: object) -> None:
        fetch, step = self._fetch, self._context.rows.step
        fetch.is_first = data_loader.is_first_fetch(subject)
        fetch.backlog = data_loader.backlog(subject) if self._times_waits else None
        if isinstance(subject, DataLoader):
            self._begin_pass(subject, step)
        elif (source := self._source_of(subject)) is not None:
            self._count_fetches([(source, step)])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if self.starting_workers:
            self.starting_workers = False
            self.after_workers()
        fetch, is_loader = self._fetch, isinstance(subject, DataLoader)
        if returned and not (is_loader or fetch.is_first or self._times_waits):
            return
        if (source := self._passes.get(data_loader.loader_key(subject))) is None:
            return
        known = self._known[source]
        waits, wait_ns = known.waits, current.thread.call_ns
        if not returned:  # the pass is over, and its workers have been stopped
            known.use.restarts_ns += wait_ns
        elif is_loader or fetch.is_first:
            waits.first_batches, fetch.is_first = waits.first_batches + fetch.is_first, False
            waits.first_batches_ns += wait_ns
            if known.use.passes > 1:
                known.use.restarts_ns += wait_ns
        else:
            snapshots.add_duration(waits, wait_ns)
            if (before := fetch.backlog) and (after := data_loader.backlog(subject)):
                taken_from_queue = after.set_aside - before.set_aside + 1
                waits.starved = (waits.starved or 0) + (taken_from_queue > before.queued)

    def _begin_pass(self, loader: object, step: int | None) -> None:
        settings, key = data_loader.settings(loader), data_loader.loader_key(loader)
        self._forget_iterators()  # persistent workers reuse theirs, and its first fetch must be seen
        if step and (not self._epoch_steps or self._epoch_steps[-1] != step):
            self._epoch_steps.append(step)
        self.starting_workers = settings.num_workers > 0
        if self.starting_workers:
            self.before_workers()
        self._passes.pop(key, None)
        source = self._by_dataset.get((key[0], settings))
        if source is None and (source := self._add(loader, settings, key[0])) is None:
            return
        if len(self._passes) >= _MAX_ITERATORS:
            self._passes.pop(next(iter(self._passes)), None)
        self._passes[key], known = source, self._known[source]
        known.waits.passes = known.use.passes = known.use.passes + 1
        if known.use.passes == _TYPICAL_PASS:
            known.use.chain = user_code.chain(sys._getframe())
        self.latest = known.use

    def _add(self, loader: object, settings: snapshots.LoaderSettings, dataset: int) -> int | None:
        if len(self._known) < MAX_LOADERS:
            self._by_dataset[dataset, settings] = len(self._known)
            self._known.append(_Known(loader, settings))
            return len(self._known) - 1
        if self._times_waits:
            text = (
                f"the job has over {MAX_LOADERS} DataLoaders; each later one is counted with an earlier one "
                "that has its settings, or left out."
            )
            self._context.note(Message("loaders-limit", text))
        return max((n for n, like in enumerate(self._known) if like.waits.settings == settings), default=None)

    def _source_of(self, iterator: object) -> int | None:
        if (source := self._sources.get(id(iterator))) is not None:
            return source
        if (source := self._passes.get(data_loader.loader_key(iterator))) is not None:
            if len(self._iterators) > _MAX_ITERATORS:
                self._forget_iterators()
            # The callback runs no Python code, in which a signal handler's exception would be lost.
            forget = functools.partial(self._sources.pop, id(iterator))
            self._iterators[id(iterator)] = weakref.ref(iterator, forget)
            self._sources[id(iterator)] = source
        return source

    def _forget_iterators(self) -> None:
        self._sources.clear()
        self._iterators.clear()

    def _count_fetches(self, fetches: Sequence[tuple[int, int | None]]) -> None:
        for source, step in fetches:
            known = self._known[source]
            known.use.fetches += 1
            known.use.steps += step != known.last_step
            self.latest, known.last_step = known.use, step

    def contents(self) -> dict[str, object]:
        if not (known := self._known.copy()):
            return {}
        use = snapshots.Loaders(loaders=_joined(known), epoch_steps=list(self._epoch_steps))
        waits = [replace(each.waits, bins=each.waits.bins.copy()) for each in known if self._times_waits]
        return {snapshots.LOADERS: use, snapshots.LOADER_WAITS: waits or None}


def _joined(known: list[_Known]) -> list[snapshots.Loader]:
    """To the rules, a loader that is built again for each epoch is one loader."""
    joined: dict[snapshots.LoaderSettings, snapshots.Loader] = {}
    for each in known:
        if total := joined.get(each.waits.settings):
            for name in ("fetches", "steps", "passes", "restarts_ns"):
                setattr(total, name, getattr(total, name) + getattr(each.use, name))
            if each.use.passes == 1:
                total.restarts_ns += each.waits.first_batches_ns
        else:
            joined[each.waits.settings] = replace(each.use)
    return list(joined.values())
