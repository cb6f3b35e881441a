"""One recorded step as lanes of spans, reduced to a bounded number."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from envprof.analysis.trace import frames
from envprof.analysis.trace.arrays import groups, named, take, to_us
from envprof.analysis.trace.intervals import union
from envprof.analysis.trace.steps import PHASE_RANGES
from envprof.analysis.trace.view import AUTOGRAD_NODE, TraceView
from envprof.messages import storable
from envprof.store import traced
from envprof.summary.charts import Lane, LaneKind, Span, Timeline
from envprof.tracefile import own
from envprof.tracefile.model import MISSING, Ints, Kind, Trace

_MAX_EVENTS = 60_000  # of a trace without steps
MAX_SPANS = 2000
MAX_NAME_CHARS = 40_000  # of all the names together
_MAX_ROWS = 6  # in a lane
_MAX_LANES: dict[LaneKind, int] = {"ranges": 2, "operators": 3, "stream": 8}  # other kinds get one
_PHASE_GAP = 0.01  # of the step


class _Events(NamedTuple):
    """Times count from the timeline's beginning."""

    kind: LaneKind
    title: str
    start_ns: Ints
    end_ns: Ints
    name: Ints
    label: Callable[[int], str]


class _Stretch(NamedTuple):
    start_ns: int
    end_ns: int


def timeline(view: TraceView, step: int | None = None, most_spans: int = MAX_SPANS) -> Timeline | None:
    """Shows `step`, or else the step of median length, or else the trace's beginning."""
    number, on_host = _chosen_step(view, step)
    if on_host.end_ns <= on_host.start_ns:
        return None
    whole = _with_launched_work(view, on_host)
    every = [*_host_lanes(view, on_host), *_by_thread(view.trace, "stream", view.work.rows, whole)]
    found = [lane for position, lane in enumerate(every) if _has_room(lane, every[:position])]
    if not found:
        return None
    names: dict[str, int] = {}
    spans: dict[int, list[Span]] = {}
    # A lane with few events leaves the rest of its share to the fuller ones.
    for position in sorted(range(len(found)), key=lambda position: len(found[position].name)):
        share = (most_spans - sum(map(len, spans.values()))) // (len(found) - len(spans))
        spans[position] = _spans(found[position], max(share, 1), names)
    most_chars = MAX_NAME_CHARS // len(names)
    return Timeline(
        step=number,
        step_us=to_us(on_host.end_ns - on_host.start_ns),
        duration_us=to_us(whole.end_ns - whole.start_ns),
        events=sum(len(lane.name) for lane in every),
        names=[name if len(name) <= most_chars else name[: most_chars - 3] + "..." for name in names],
        lanes=[Lane(kind=lane.kind, title=lane.title, spans=spans[n]) for n, lane in enumerate(found)],
    )


def _chosen_step(view: TraceView, wanted: int | None) -> tuple[int | None, _Stretch]:
    trace = view.trace
    if not len(steps := trace.rows(Kind.STEP)):
        if not len(rows := np.append(view.tree.rows, view.work.rows)):
            return None, _Stretch(0, 0)
        start_ns, end_ns = trace.start_ns[rows], int(trace.end_ns[rows].max())
        if len(rows) > _MAX_EVENTS:
            end_ns = int(np.partition(start_ns, _MAX_EVENTS)[_MAX_EVENTS])
        return None, _Stretch(int(start_ns.min()), end_ns)
    steps = steps[np.argsort(trace.duration_ns(steps), kind="stable")]
    numbers = list(map(trace.step_number, steps.tolist()))
    position = numbers.index(wanted) if wanted is not None and wanted in numbers else len(steps) // 2
    row = steps[position]
    return numbers[position], _Stretch(int(trace.start_ns[row]), int(trace.end_ns[row]))


def _with_launched_work(view: TraceView, step: _Stretch) -> _Stretch:
    """A device can still be working on a step that has ended on the host."""
    trace, work = view.trace, view.work
    launched_ns = take(trace.start_ns, work.launch)
    is_its = (work.launch != MISSING) & (launched_ns >= step.start_ns) & (launched_ns < step.end_ns)
    return _Stretch(step.start_ns, int(trace.end_ns[work.rows[is_its]].max(initial=step.end_ns)))


def _has_room(lane: _Events, earlier: list[_Events]) -> bool:
    return sum(other.kind == lane.kind for other in earlier) < _MAX_LANES.get(lane.kind, 1)


def _host_lanes(view: TraceView, step: _Stretch) -> Iterator[_Events]:
    trace = view.trace
    marked = _by_thread(trace, "phases", trace.rows(Kind.FRAMEWORK), step)
    yield from marked or _phases_from_ranges(trace, step)
    if lines := view.lines:
        # The calls around the whole step would fill the lane's rows, and say nothing about it.
        is_around = (lines.start_ns <= step.start_ns) & (lines.end_ns >= step.end_ns)
        yield from _by_thread(trace, "lines", lines.rows[~is_around], step)
    if view.modules:
        yield from _by_thread(trace, "modules", view.modules.rows, step)
    yield from _by_thread(trace, "ranges", trace.rows(Kind.RANGE), step)
    yield from _by_thread(trace, "operators", trace.rows(Kind.OPERATOR, Kind.RUNTIME), step)


def _during(trace: Trace, rows: Ints, stretch: _Stretch) -> Ints:
    return rows[(trace.start_ns[rows] < stretch.end_ns) & (trace.end_ns[rows] > stretch.start_ns)]


def _within(times_ns: Ints, stretch: _Stretch) -> Ints:
    return np.clip(times_ns, stretch.start_ns, stretch.end_ns) - stretch.start_ns


def _by_thread(trace: Trace, kind: LaneKind, rows: Ints, stretch: _Stretch) -> list[_Events]:
    """A lane for each thread or stream, the one with the most events first."""
    rows = _during(trace, rows, stretch)
    threads = sorted(groups(trace.thread[rows]), key=lambda group: -len(group[1]))
    label = functools.partial(_label, trace, kind)
    lanes = []
    for thread, positions in threads:
        (pid, tid), chosen = trace.threads[thread], rows[positions]
        if kind == "stream":
            stated = int(trace.arg("device", chosen[:1])[0])
            device = pid if stated == MISSING else stated
            title = f"device {device}, stream {str(tid).removeprefix('stream ')}"
        else:
            title = f"{kind}, thread {tid}" if len(threads) > 1 else kind
        start_ns, end_ns = _within(trace.start_ns[chosen], stretch), _within(trace.end_ns[chosen], stretch)
        lanes.append(_Events(kind, storable(title[:100]), start_ns, end_ns, trace.name[chosen], label))
    return lanes


def _label(trace: Trace, kind: LaneKind, number: int) -> str:
    name = trace.names[number]
    if kind == "lines" and (place := frames.place(name)):
        return f"{os.path.basename(place.file)}:{place.line} {place.function}".removesuffix(" <module>")
    if kind == "modules":
        path, its_class = frames.module(name, ())
        has_path = path[0] not in (traced.STOCK, traced.OWN_CLASS)
        return name.removeprefix(own.MODULE_PREFIX) if has_path else its_class
    return name.removeprefix(AUTOGRAD_NODE)


def _phases_from_ranges(trace: Trace, step: _Stretch) -> list[_Events]:
    """For a trace without envprof's marks. The short gaps between one phase's ranges are closed."""
    host = _during(trace, trace.rows(Kind.OPERATOR, Kind.RANGE, Kind.PYTHON), step)
    stepping = trace.thread[trace.rows(Kind.STEP)]
    gap_ns = int(_PHASE_GAP * (step.end_ns - step.start_ns))
    parts = []
    for number, (phase, pattern) in enumerate(PHASE_RANGES.items()):
        rows = host[named(trace, host, pattern.match)]
        if phase != "backward" and len(stepping):
            rows = rows[np.isin(trace.thread[rows], stepping)]
        start_ns, end_ns = union(trace.start_ns[rows], trace.end_ns[rows] + gap_ns)
        parts.append((_within(start_ns, step), _within(end_ns - gap_ns, step), np.full(len(end_ns), number)))
    start_ns, end_ns, name = map(np.concatenate, zip(*parts, strict=True))
    lane = _Events("phases", "phases", start_ns, end_ns, name, list(PHASE_RANGES).__getitem__)
    return [lane] if len(name) else []


def _spans(events: _Events, most: int, names: dict[str, int]) -> list[Span]:
    """Puts each span in the first free row, and so below the spans around it. New names go into `names`."""
    spans: list[Span] = []
    free_from_ns = [0] * _MAX_ROWS
    numbers: dict[int, int] = {}
    for start_ns, end_ns, name, count in _reduced(events, most).T.tolist():
        for row, free_ns in enumerate(free_from_ns):
            if free_ns <= start_ns:
                free_from_ns[row] = end_ns
                if name not in numbers:
                    numbers[name] = names.setdefault(storable(events.label(name)), len(names))
                spans.append(Span(row, start_ns / 1000, (end_ns - start_ns) / 1000, numbers[name], count))
                break
    return spans


def _reduced(events: _Events, most: int) -> Ints:
    """The start, end, name and number of events of at most `most` spans, as four rows in the order of time.

    The shortest events are dropped where a longer one holds them. Elsewhere they are joined with their
    neighbours, so that a busy lane does not look idle.
    """
    order = np.lexsort((-events.end_ns, events.start_ns))
    start_ns, end_ns, name = events.start_ns[order], events.end_ns[order], events.name[order]
    duration_ns = end_ns - start_ns
    outermost = np.flatnonzero(end_ns > np.append(-1, np.maximum.accumulate(end_ns)[:-1]))
    least_ns = int(np.partition(duration_ns, -most)[-most]) + 1 if len(order) > most else 0
    while True:
        long = np.flatnonzero(duration_ns >= least_ns)
        short = outermost[duration_ns[outermost] < least_ns]
        firsts = np.flatnonzero(np.diff(start_ns[short] // max(least_ns, 1), prepend=-1))
        if len(long) + len(firsts) <= most:
            break
        least_ns += least_ns // 2 + 1
    counts = np.diff(firsts, append=len(short))
    longest = short[np.lexsort((-duration_ns[short], np.repeat(firsts, counts)))][firsts]
    joined = [start_ns[short[firsts]], end_ns[short[firsts + counts - 1]], name[longest], counts]
    spans = np.hstack([[start_ns[long], end_ns[long], name[long], np.ones_like(long)], joined])
    return spans[:, np.lexsort((-spans[1], spans[0]))]
