"""Reads a trace file into columns, a batch of events at a time."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envprof.messages import InputError, Message
from envprof.tracefile import payloads, tracks
from envprof.tracefile.events import (
    ARG_COLUMNS,
    DETAILED_COLUMNS,
    Event,
    classify,
    decode_detailed_events,
    decode_events,
    without_misfits,
)
from envprof.tracefile.model import INSTANT_KINDS, MISSING, Ints, Kind, Mask, Trace
from envprof.tracefile.scan import BATCH_BYTES, NotATrace, Scan
from envprof.tracefile.source import Progress
from envprof.tracefile.times import INVALID_NS, floats_to_ns, texts_to_ns

MAX_EVENTS = 50_000_000

_UNTIMED, _COMPLETE, _BEGIN, _END, _INSTANT = range(5)
_PHASES = {"X": _COMPLETE, "B": _BEGIN, "E": _END, "i": _INSTANT, "I": _INSTANT, "C": _INSTANT}

_DETAIL_KEYS = (b'"Input ', b'"flops"')

_Readers = list[tuple[str, Callable[[list[Any]], list[int]]]]


class _Batch(NamedTuple):
    events: list[Any]
    site: Ints
    size_bytes: int
    detailed: bool


def read_trace(path: Path, progress: Progress | None = None) -> Trace:
    scan = Scan(path, progress)
    columns = _Columns(path)
    pending: list[_Batch] = []
    pending_bytes = 0
    for batch in scan.batches(columns.decode, without_misfits):
        if pending and pending[0].detailed != batch.detailed:
            columns.add(pending)
            pending, pending_bytes = [], 0
        pending.append(batch)
        pending_bytes += batch.size_bytes
        # Repaired events come one at a time, too few to be worth a round of numpy calls.
        if pending_bytes >= BATCH_BYTES:
            columns.add(pending)
            pending, pending_bytes = [], 0
    columns.add(pending)
    if not columns.event_count and (scan.is_bare_list or scan.cut or scan.lost_events):
        raise NotATrace(path, "it has no readable event" + (" before it is cut off" if scan.cut else ""))
    return columns.finish(scan)


class _Sites:
    """Numbers each (ph, cat, name, pid, tid), so that an event costs one look-up for all five."""

    def __init__(self) -> None:
        self.names: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self.threads: defaultdict[tuple[int | str, int | str], int] = defaultdict(itertools.count().__next__)
        self.any_phase = self.need_detail = False
        self.host_sites = 0
        self._known: dict[tuple[str, str, str, int | str, int | str], int] = {}
        self._table = np.zeros((5, 256), dtype=np.int32)

    def of(self, events: Sequence[Event]) -> Ints:
        known = self._known.get
        return np.fromiter(
            [known((e.ph, e.cat, e.name, e.pid, e.tid)) or self._add(e) for e in events], np.int32
        )

    def _add(self, event: Event) -> int:
        self.any_phase |= bool(event.ph)
        site = len(self._known) + 1  # from 1, so that every site is true
        self._known[event.ph, event.cat, event.name, event.pid, event.tid] = site
        if site == self._table.shape[1]:
            self._table = np.hstack([self._table, np.zeros_like(self._table)])
        if phase := _PHASES.get(event.ph):
            kind = classify(event.cat, event.name, event.pid)
            if phase == _INSTANT and kind not in INSTANT_KINDS:
                return site
            thread = self.threads[_as_id(event.pid), _as_id(event.tid)]
            on_host = kind in (Kind.OPERATOR, Kind.RANGE)
            collective = kind == Kind.GROUP_NOTE or (on_host and payloads.is_about_collective(event.name))
            self.host_sites += on_host
            self.need_detail |= collective or kind == Kind.ALLOCATION
            self._table[:, site] = phase, kind, self.names[event.name], thread, collective
        return site

    def phase(self, sites: Ints) -> Ints:
        return np.asarray(self._table[0, sites])

    def kind(self, sites: Ints) -> Ints:
        return np.asarray(self._table[1, sites])

    def name(self, sites: Ints) -> Ints:
        return np.asarray(self._table[2, sites])

    def thread(self, sites: Ints) -> Ints:
        return np.asarray(self._table[3, sites])

    def is_collective(self, sites: Ints) -> Mask:
        return np.asarray(self._table[4, sites] != 0)

    def home_threads(self, side_tracks: list[tracks.SideTrack]) -> Ints:
        """For each thread, itself or the one that it is a side track of."""
        homes = {
            self.threads[side.pid, side.tid]: self.threads[side.pid, side.thread] for side in side_tracks
        }
        return np.array([homes.get(thread, thread) for thread in range(len(self.threads))], dtype=np.int32)


class _Columns:
    def __init__(self, path: Path) -> None:
        self.event_count = 0
        self._path = path
        self._row_count = 0
        self._sites = _Sites()
        self._site: list[Ints] = []
        self._start_ns: list[Ints] = []
        self._duration_ns: list[Ints] = []
        self._args: defaultdict[str, list[tuple[int, Ints]]] = defaultdict(list)
        self._arguments, self._payloads = payloads.Arguments(), payloads.Payloads()
        self._plain_readers = _by_kinds(ARG_COLUMNS)
        inputs = {"inputs": (self._arguments.of, (Kind.OPERATOR,))}
        self._detailed_readers = _by_kinds({**ARG_COLUMNS, **DETAILED_COLUMNS, **inputs})

    def decode(self, text: bytes) -> _Batch:
        """A profiler that records shapes or FLOPs does so from an operator's first call on."""
        sites = self._sites
        if sites.need_detail:
            detailed = decode_detailed_events(text)
            return _Batch(detailed, sites.of(detailed), len(text), True)
        events, known = decode_events(text), sites.host_sites
        site = sites.of(events)
        if sites.need_detail or (sites.host_sites > known and any(key in text for key in _DETAIL_KEYS)):
            sites.need_detail = True
            return self.decode(text)
        return _Batch(events, site, len(text), False)

    def add(self, batches: list[_Batch]) -> None:
        """The batches are all detailed, or all not."""
        events = list(itertools.chain.from_iterable(batch.events for batch in batches))
        site = np.concatenate([np.zeros(0, np.int32), *(batch.site for batch in batches)])
        self.event_count += len(events)
        if self.event_count > MAX_EVENTS:
            raise InputError(f"{self._path} holds more than the limit of {MAX_EVENTS:,} events")
        if events and not self._sites.any_phase:
            raise NotATrace(self._path, 'its entries have no "ph", so they are not events')
        timed = self._sites.phase(site) != _UNTIMED
        events, site = _select(events, timed), site[timed]
        self._site.append(site)
        self._start_ns.append(texts_to_ns([e.ts for e in events]))
        self._duration_ns.append(floats_to_ns(np.fromiter([e.dur for e in events], np.float64)))
        kind = self._sites.kind(site)
        present = set(np.flatnonzero(np.bincount(kind)).tolist())
        by_kinds = self._detailed_readers if batches and batches[0].detailed else self._plain_readers
        for kinds, readers in by_kinds.items():
            if not present.isdisjoint(kinds):
                self._read_args(events, _is_one_of(kinds)[kind], readers)
        if (wanted := self._sites.is_collective(site)).any():
            self._read_args(events, wanted, [("payload", self._payloads.of)])
        self._row_count += len(events)

    def _read_args(self, events: list[Event], wanted: Mask, readers: _Readers) -> None:
        chosen = _select(events, wanted)
        for column, read in readers:
            found = read(chosen)
            if found.count(MISSING) < len(found):
                values = np.full(len(events), MISSING, dtype=np.int64)
                values[wanted] = np.fromiter(found, np.int64, len(found))
                self._args[column].append((self._row_count, values))

    def finish(self, scan: Scan) -> Trace:
        site, start_ns, duration_ns = map(_join, (self._site, self._start_ns, self._duration_ns))
        phase = self._sites.phase(site)
        duration_ns[phase == _INSTANT] = 0
        unpaired_ends = _pair(phase, self._sites.thread(site), start_ns, duration_ns)
        keep = (phase != _END) & (start_ns != INVALID_NS) & (duration_ns >= 0)
        messages = scan.messages()
        if untimed := int(np.count_nonzero(~keep & (phase != _END))) + unpaired_ends:
            text = (
                f"{self._path.name}: left out {untimed} event(s) with no usable start or end, usually ranges "
                "that were open when recording began or ended. Totals do not include them."
            )
            messages.append(Message("trace-events-untimed", text))
        args = {}
        while self._args:
            column, parts = self._args.popitem()
            values = np.full(self._row_count, MISSING, dtype=np.int64)
            for first, part in parts:
                values[first : first + len(part)] = part
            args[column] = values[keep]
        shapes_of_inputs, shapes = self._arguments.shapes()
        if "inputs" in args:
            args["shapes"] = np.array([*shapes_of_inputs, MISSING])[args["inputs"]]
        site, start_ns = site[keep], start_ns[keep]
        _correlate_by_external_id(args, self._sites.kind(site) == Kind.RUNTIME)
        homes = self._sites.home_threads(tracks.listed_in(scan.metadata))
        return Trace(
            names=list(self._sites.names),
            threads=list(self._sites.threads),
            kind=self._sites.kind(site).astype(np.int8),
            name=self._sites.name(site),
            thread=homes[self._sites.thread(site)],
            start_ns=start_ns,
            end_ns=start_ns + duration_ns[keep],
            args=args,
            inputs=self._arguments.all(),
            shapes=shapes,
            payloads=self._payloads.all(),
            event_count=self.event_count,
            metadata=scan.metadata,
            messages=messages,
        )


def _correlate_by_external_id(args: dict[str, Ints], is_call: Mask) -> None:
    """Some ROCm traces have no correlation ids. A launch then shares an id of its own with its kernel."""
    if (ids := args.get("external_id")) is None:
        return
    own = ids[is_call & (ids != MISSING)]
    if "correlation" not in args and len(own) and len(np.unique(own)) == len(own):
        args["correlation"] = np.where(np.isin(ids, own), ids, MISSING)
    ids[is_call] = MISSING  # elsewhere, it is the id of the call's operator


def _by_kinds(columns: Mapping[str, tuple[Any, tuple[Kind, ...]]]) -> dict[tuple[Kind, ...], _Readers]:
    readers: defaultdict[tuple[Kind, ...], _Readers] = defaultdict(list)
    for column, (read, kinds) in columns.items():
        readers[kinds].append((column, read))
    return readers


@functools.cache
def _is_one_of(kinds: tuple[Kind, ...]) -> Mask:
    return np.array([kind in kinds for kind in Kind])


def _as_id(value: int | str) -> int | str:
    """Older versions write the same thread as 12 in one event and "12" in the next."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 21 else value


def _select(events: list[Event], mask: Mask) -> list[Event]:
    return events if mask.all() else list(itertools.compress(events, mask.tobytes()))


def _join(parts: list[Ints]) -> Ints:
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def _pair(phase: Ints, thread: Ints, start_ns: Ints, duration_ns: Ints) -> int:
    """Gives each begin event the duration up to its end event. Returns the number of ends left over."""
    rows = np.flatnonzero(((phase == _BEGIN) | (phase == _END)) & (start_ns != INVALID_NS))
    rows = rows[np.argsort(start_ns[rows], kind="stable")]
    duration_ns[rows] = INVALID_NS
    stacks: defaultdict[int, list[int]] = defaultdict(list)
    begins, ends = [], []
    unpaired = 0
    for row, row_phase, row_thread in zip(
        rows.tolist(), phase[rows].tolist(), thread[rows].tolist(), strict=True
    ):
        stack = stacks[row_thread]
        if row_phase == _BEGIN:
            stack.append(row)
        elif stack:
            begins.append(stack.pop())
            ends.append(row)
        else:
            unpaired += 1
    duration_ns[begins] = start_ns[ends] - start_ns[begins]
    return unpaired
