"""Notes the settings of the job's DataLoaders, and where their epochs begin."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Sequence

from torch.utils.data import DataLoader

from envprof.capture.compat import causes as compat
from envprof.capture.ledger import StepLedger
from envprof.capture.observer import Fetches, Observer
from envprof.capture.phases import DATA
from envprof.capture.snapshots import Snapshots
from envprof.store import causes, steps
from envprof.store.folder import ProcessFolder

_MOST_LOADERS = 32
_MOST_ITERATORS = 1024
_MOST_EPOCHS = 2048


class LoaderUse(Observer):
    def __init__(self, ledger: StepLedger) -> None:
        self.starting_workers = False  # a fork at this moment makes a DataLoader worker
        self.before_workers: Callable[[], None] = lambda: None
        self.after_workers: Callable[[], None] = lambda: None
        self._latest: int | None = None
        self._ledger = ledger
        self._snapshots = Snapshots(causes.LOADERS, self._snapshot)
        self._loaders: list[causes.Loader] = []  # a source is a position in it
        self._by_settings: dict[tuple[object, ...], int] = {}
        self._by_dataset: dict[int, int] = {}
        self._sources: dict[int, int] = {}
        self._iterators: dict[int, weakref.ref[object]] = {}
        self.fetches = Fetches(self._sources, self._count_fetches)
        self._last_steps: dict[int, int | None] = {}
        self._epoch_steps: collections.deque[int] = collections.deque(maxlen=_MOST_EPOCHS)

    @property
    def latest(self) -> causes.Loader | None:
        return None if self._latest is None else self._loaders[self._latest]

    def follows(self, phase: int) -> bool:
        return phase == DATA

    def entered(self, phase: int, subject: object) -> None:
        step = self._ledger.step
        if isinstance(subject, DataLoader):
            self._forget_iterators()
            self._note_loader(vars(subject))
            if step and (not self._epoch_steps or self._epoch_steps[-1] != step):
                self._epoch_steps.append(step)
        elif (source := self._sources.get(id(subject))) is not None:
            self._count_fetches([(source, step)])
        elif (source := self._by_dataset.get(id(compat.dataset_of(subject)), self._latest)) is not None:
            self._note_iterator(subject, source)
            self._count_fetches([(source, step)])

    def _note_iterator(self, iterator: object, source: int) -> None:
        if len(self._iterators) > _MOST_ITERATORS:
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

    def _note_loader(self, settings: dict[str, object]) -> None:
        """Reads attributes without running a subclass's code."""
        dataset = settings.get("dataset")
        batching = getattr(settings.get("batch_sampler"), "__dict__", settings)
        batch_size, workers = batching.get("batch_size"), settings.get("num_workers")
        loader = causes.Loader(
            dataset=type(dataset).__name__,
            batch_size=batch_size if type(batch_size) is int else None,
            workers=workers if type(workers) is int else 0,
            persistent_workers=settings.get("persistent_workers") is True,
        )
        self.starting_workers = loader.workers > 0
        if self.starting_workers:
            self.before_workers()
        key = (loader.dataset, loader.batch_size, loader.workers, loader.persistent_workers)
        if key not in self._by_settings and len(self._loaders) < _MOST_LOADERS:
            self._loaders.append(loader)
            self._by_settings[key] = self._loaders.index(loader)
        if key in self._by_settings:
            if len(self._by_dataset) > _MOST_LOADERS:
                self._by_dataset.clear()
            self._latest = self._by_dataset[id(dataset)] = self._by_settings[key]

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if self._loaders and (final or len(rows)):
            self._snapshots.save_if_due(folder, final)

    def _snapshot(self) -> causes.Loaders:
        return causes.Loaders(loaders=self._loaders.copy(), epoch_steps=list(self._epoch_steps))
