"""Notes the settings of the job's DataLoaders, and where their epochs begin."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Sequence

from torch.utils.data import DataLoader

from envprof.capture.compat import data_loader
from envprof.capture.context import Collector, Needs
from envprof.capture.steps.event_log import Fetches
from envprof.capture.steps.phases import DATA
from envprof.capture.steps.rows import RowBuilder
from envprof.store import snapshots

_MAX_LOADERS = 32
_MAX_ITERATORS = 1024
_MAX_EPOCHS = 2048


class LoaderUse(Collector):
    file = snapshots.LOADERS

    def __init__(self, rows: RowBuilder) -> None:
        self.starting_workers = False  # a fork at this moment makes a DataLoader worker
        self.before_workers: Callable[[], None] = lambda: None
        self.after_workers: Callable[[], None] = lambda: None
        self._latest: int | None = None
        self._rows = rows
        self._loaders: list[snapshots.Loader] = []  # a source is a position in it
        self._by_settings: dict[tuple[object, ...], int] = {}
        self._by_dataset: dict[int, int] = {}
        self._sources: dict[int, int] = {}
        self._iterators: dict[int, weakref.ref[object]] = {}
        self.needs = Needs("slow_path", [DATA], fetches=Fetches(self._sources, self._count_fetches))
        self._last_steps: dict[int, int | None] = {}
        self._epoch_steps: collections.deque[int] = collections.deque(maxlen=_MAX_EPOCHS)

    @property
    def latest(self) -> snapshots.Loader | None:
        return None if self._latest is None else self._loaders[self._latest]

    def entered(self, phase: int, subject: object) -> None:
        step = self._rows.step
        if isinstance(subject, DataLoader):
            self._forget_iterators()
            self._note_loader(subject)
            if step and (not self._epoch_steps or self._epoch_steps[-1] != step):
                self._epoch_steps.append(step)
        elif (source := self._sources.get(id(subject))) is not None:
            self._count_fetches([(source, step)])
        elif (source := self._by_dataset.get(id(data_loader.dataset_of(subject)), self._latest)) is not None:
            self._note_iterator(subject, source)
            self._count_fetches([(source, step)])

    def _note_iterator(self, iterator: object, source: int) -> None:
        if len(self._iterators) > _MAX_ITERATORS:
            self._forget_iterators()
        # The callback runs no Python code, in which a signal handler's exception would be lost.
        self._iterators[id(iterator)] = weakref.ref(
            iterator, functools.partial(self._sources.pop, id(iterator))
        )
        self._sources[id(iterator)] = source

    def _forget_iterators(self) -> None:
        self._sources.clear()
        self._iterators.clear()

    def _count_fetches(self, fetches: Sequence[tuple[int, int | None]]) -> None:
        for source, step in fetches:
            loader = self._loaders[source]
            loader.fetches += 1
            loader.steps += step != self._last_steps.get(source, -1)
            self._latest, self._last_steps[source] = source, step

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if self.starting_workers:
            self.starting_workers = False
            self.after_workers()

    def _note_loader(self, source: DataLoader[object]) -> None:
        found, dataset = data_loader.settings(source), vars(source).get("dataset")
        loader = snapshots.Loader(
            dataset=found.name,
            batch_size=found.batch_size,
            workers=found.num_workers,
            persistent_workers=found.persistent_workers,
        )
        self.starting_workers = loader.workers > 0
        if self.starting_workers:
            self.before_workers()
        key = (loader.dataset, loader.batch_size, loader.workers, loader.persistent_workers)
        if key not in self._by_settings and len(self._loaders) < _MAX_LOADERS:
            self._loaders.append(loader)
            self._by_settings[key] = self._loaders.index(loader)
        if key in self._by_settings:
            if len(self._by_dataset) > _MAX_LOADERS:
                self._by_dataset.clear()
            self._latest = self._by_dataset[id(dataset)] = self._by_settings[key]

    def snapshot(self) -> snapshots.Loaders | None:
        if not self._loaders:
            return None
        return snapshots.Loaders(loaders=self._loaders.copy(), epoch_steps=list(self._epoch_steps))
