"""How long the job waits for each DataLoader, in constant memory."""

from __future__ import annotations

from math import log2
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace
from torch.utils.data import DataLoader

from envprof.capture.compat import detail as compat
from envprof.capture.observer import Observer
from envprof.capture.phases import DATA, current
from envprof.messages import Message
from envprof.originals import threads
from envprof.store import detail, steps
from envprof.store.folder import ProcessFolder
from envprof.store.timing import BINS_PER_DOUBLING

if TYPE_CHECKING:
    from envprof.capture.recording import Recording

MOST_LOADERS = 32
_MOST_ITERATORS = 1024


class _Pass(NamedTuple):
    waits: detail.LoaderWaits
    starting_ns: int  # in `iter(loader)`


class _Fetch(threads._local):
    before_ns = 0
    is_first = False
    backlog: compat.Backlog | None = None


class LoaderClock(Observer):
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._loaders: dict[tuple[int, detail.LoaderSettings], detail.LoaderWaits] = {}
        self._passes: dict[tuple[int, int], _Pass] = {}
        self._fetch = _Fetch()
        self._unsaved = False

    def entered(self, phase: int, subject: object) -> None:
        if phase == DATA:
            fetch = self._fetch
            fetch.before_ns = current.thread.totals_ns[DATA]
            fetch.is_first = compat.is_first_fetch(subject)
            fetch.backlog = compat.backlog(subject)

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if phase != DATA or not returned:
            return
        self._unsaved = True
        fetch = self._fetch
        wait_ns = current.thread.totals_ns[DATA] - fetch.before_ns
        if isinstance(subject, DataLoader):
            self._begin_pass(subject, wait_ns)
        elif running := self._passes.get(compat.loader_key(subject)):
            waits = running.waits
            if fetch.is_first:
                waits.first_batches += 1
                waits.first_batches_ns += running.starting_ns + wait_ns
                return
            _add(waits, wait_ns)
            if (before := fetch.backlog) and (after := compat.backlog(subject)):
                taken_from_queue = after.set_aside - before.set_aside + 1
                waits.starved = (waits.starved or 0) + (taken_from_queue > before.queued)

    def _begin_pass(self, loader: object, starting_ns: int) -> None:
        settings, key = _settings(vars(loader)), compat.loader_key(loader)
        waits = self._loaders.get((key[0], settings))
        if waits is None and len(self._loaders) < MOST_LOADERS:
            waits = self._loaders[key[0], settings] = detail.LoaderWaits(settings, {})
        elif waits is None:
            waits = next(
                (like for like in [*self._loaders.values()][::-1] if like.settings == settings), None
            )
            text = (
                f"the job has over {MOST_LOADERS} DataLoaders; each later one is counted with an earlier one "
                "that has its settings, or left out."
            )
            self._recording.tell(Message("loaders-limit", text))
        self._passes.pop(key, None)
        if waits:
            if len(self._passes) >= _MOST_ITERATORS:
                self._passes.pop(next(iter(self._passes)), None)
            waits.passes += 1
            self._passes[key] = _Pass(waits, starting_ns)

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        if self._unsaved:
            self._unsaved = False
            found = [replace(waits, bins=waits.bins.copy()) for waits in list(self._loaders.values())]
            folder.write_snapshot(detail.LOADERS, found)


def _add(waits: detail.LoaderWaits, wait_ns: int) -> None:
    waits.min_ns = min(waits.min_ns, wait_ns) if waits.bins else wait_ns
    waits.max_ns = max(waits.max_ns, wait_ns)
    waits.total_ns += wait_ns
    which = int(log2(wait_ns or 1) * BINS_PER_DOUBLING)
    waits.bins[which] = waits.bins.get(which, 0) + 1


def _settings(state: dict[str, Any]) -> detail.LoaderSettings:
    """Read without running a subclass's code."""

    def number(value: object) -> int | None:
        return value if type(value) is int else None

    batching = getattr(state.get("batch_sampler"), "__dict__", state)
    return detail.LoaderSettings(
        name=type(state.get("dataset")).__name__,
        batch_size=number(batching.get("batch_size")),
        num_workers=number(state.get("num_workers")) or 0,
        prefetch_factor=number(state.get("prefetch_factor")),
        pin_memory=state.get("pin_memory") is True,
        persistent_workers=state.get("persistent_workers") is True,
    )
