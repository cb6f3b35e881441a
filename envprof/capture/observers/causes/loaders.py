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
_MOST_EPOCHS = 2048
_NO_FETCHES = Fetches(object, lambda steps: None)  # its iterator is never the job's


class LoaderUse(Observer):
    fetches: Fetches

    def __init__(self, ledger: StepLedger) -> None:
        self.starting_workers = False  # a fork at this moment makes a DataLoader worker
        self.before_workers: Callable[[], None] = lambda: None
        self.latest: causes.Loader | None = None
        self._ledger = ledger
        self._snapshots = Snapshots(causes.LOADERS, self._snapshot)
        self.fetches = _NO_FETCHES
        self._by_settings: dict[tuple[object, ...], causes.Loader] = {}
        self._by_dataset: dict[int, causes.Loader] = {}
        self._last_steps: dict[int, int | None] = {}
        self._epoch_steps: collections.deque[int] = collections.deque(maxlen=_MOST_EPOCHS)

    def follows(self, phase: int) -> bool:
        return phase == DATA

    def entered(self, phase: int, subject: object) -> None:
        step = self._ledger.step
        if isinstance(subject, DataLoader):
            self.fetches = _NO_FETCHES
            self._note_loader(vars(subject))
            if step and (not self._epoch_steps or self._epoch_steps[-1] != step):
                self._epoch_steps.append(step)
        elif loader := self._by_dataset.get(id(compat.dataset_of(subject)), self.latest):
            if loader is not self.latest or subject is not self.fetches.iterator():
                self.latest = loader
                self.fetches = Fetches(weakref.ref(subject), functools.partial(self._count_fetches, loader))
            self._count_fetches(loader, [step])

    def _count_fetches(self, loader: causes.Loader, in_steps: Sequence[int | None]) -> None:
        if in_steps:
            loader.fetches += len(in_steps)
            loader.steps += len(set(in_steps) - {self._last_steps.get(id(loader), -1)})
            self._last_steps[id(loader)] = in_steps[-1]

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self.starting_workers = False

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
        if key in self._by_settings or len(self._by_settings) < _MOST_LOADERS:
            if len(self._by_dataset) > _MOST_LOADERS:
                self._by_dataset.clear()
            self.latest = self._by_dataset[id(dataset)] = self._by_settings.setdefault(key, loader)

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if self._by_settings and (final or len(rows)):
            self._snapshots.save_if_due(folder, final)

    def _snapshot(self) -> causes.Loaders:
        return causes.Loaders(loaders=list(self._by_settings.values()), epoch_steps=list(self._epoch_steps))
