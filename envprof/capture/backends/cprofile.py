"""cProfile for each phase and region.

One profile runs for the whole window and is read at every edge; a region gets the difference. Switching
profiles at the edges would be cheaper, but would cut short every function that has a region inside it.
"""

from __future__ import annotations

import collections
import itertools
import marshal
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from envprof.capture.backends.timeline import OpenNames
from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.runtime import call_profile
from envprof.capture.runtime.interpreter import OWN_FOLDER
from envprof.capture.steps.phases import NAMES, OTHER
from envprof.capture.windows.backend import Backend, Capture
from envprof.messages import Message, storable
from envprof.originals import threads
from envprof.store import snapshots
from envprof.summary.profiles import RegionKind

MAX_PROFILES = 100  # in one window
_CAPACITY_FUNCTIONS = 200_000  # in all of a window's readings: with their callees, about 100 MB
_FUNCTIONS_PER_EVENT = 4
# These files are kept, as they lie between the job's functions. The rest of envprof's calls are removed.
_PASSING_FILES = ("wrappers_like_importlib_bootstrap.py", "decorate.py")

_Part = tuple[RegionKind, str]
_Function = tuple[str, int, str]  # file, line and name, as in pstats
_Counts = tuple[int, int, float, float]  # calls, primitive calls, own seconds, seconds with callees
_Table = dict[tuple[_Function | None, _Function], _Counts]  # by caller (None for all) and callee
_NOTHING: _Counts = (0, 0, 0.0, 0.0)
_OUTSIDE: _Part = ("phase", NAMES[OTHER])


@dataclass
class _Run:
    profile: call_profile.CallProfile
    thread: int = field(default_factory=threads.get_ident)
    phases: list[str] = field(default_factory=list)
    readings: list[tuple[list[Any], list[_Part]]] = field(default_factory=list)  # and what ran up to each
    functions: int = 0


class CallBackend(Backend, Collector):
    capacity_events = _CAPACITY_FUNCTIONS // _FUNCTIONS_PER_EVENT
    bytes_per_event = 20
    needs = Needs("slow_path", ALL_PHASES)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._regions = OpenNames()
        self._run: _Run | None = None
        self._stopped: _Run | None = None
        self._retry_on: int | None = None

    def start(self) -> None:
        self._retry_on = threads.get_ident()
        self._start_if_free()

    def step_began(self, step: int | None) -> None:
        """Tries again, because one of envprof's probes may have been in the way until the window opened."""
        if self._retry_on == threads.get_ident():
            self._retry_on = None
            self._start_if_free()

    def _start_if_free(self) -> None:
        if not call_profile.job_is_profiling():
            self._retry_on = None
            self._run = _Run(call_profile.CallProfile())
            self._run.profile.start()

    def events(self) -> int:
        run = self._run
        return run.functions // _FUNCTIONS_PER_EVENT if run else 0

    def has_events(self) -> bool:
        return True

    def stop(self) -> None:
        self._retry_on = None
        if run := self._run:
            try:
                self._read()
            finally:
                self._run, self._stopped = None, run
                run.profile.stop()
            run.readings.append((run.profile.totals(), [_OUTSIDE]))  # with the calls that had not returned

    def discard(self, *, orphaned: bool) -> None:
        self.stop()
        self._stopped = None

    def collect(self, metadata: Mapping[str, object], limit_bytes: int) -> Capture:
        run, self._stopped = self._stopped, None
        if run is None or run.profile.displaced:
            text = "the job runs a Python profiler of its own, so envprof's gave way. Steps are still timed."
            self._context.note(Message("job-cprofile", text))
        if run is None:
            return Capture()
        tables = _tables(run.readings)
        capture = Capture(events=max(run.functions // _FUNCTIONS_PER_EVENT, 1), files=_files(tables))
        if len(tables) > MAX_PROFILES:
            text = f"a window has over {MAX_PROFILES} phases and regions; the later ones get no profile."
            capture.messages.append(Message("profiles-limit", text))
        capture.size_bytes = sum(map(len, capture.files.values()))
        return capture if capture.size_bytes <= limit_bytes else Capture(truncated=True)

    def entered(self, phase: int, subject: object) -> None:
        if run := self._read():
            run.phases.append(NAMES[phase])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        if run := self._read():
            del run.phases[-1:]

    def region_entered(self, name: str) -> None:
        self._read()
        self._regions.push(name)

    def region_left(self, name: str) -> None:
        self._read()
        if (position := self._regions.position(name)) is not None:
            del self._regions.names[position]

    def _read(self) -> _Run | None:
        run = self._run
        if run is None or run.thread != threads.get_ident():
            return None
        if run.functions < 2 * _CAPACITY_FUNCTIONS:  # a full window may have to wait for backward to end
            parts: list[_Part] = [("phase", name) for name in run.phases] or [_OUTSIDE]
            parts += [("region", name) for name in self._regions.names]
            totals = run.profile.totals()
            run.readings.append((totals, parts))
            run.functions += len(totals)
        return run


def _tables(readings: list[tuple[list[Any], list[_Part]]]) -> dict[_Part, _Table]:
    tables: dict[_Part, _Table] = collections.defaultdict(dict)
    seen_calls: dict[int | str, int] = {}
    seen: _Table = {}
    for entries, parts in readings:
        fresh: _Table = {}
        for entry in entries:
            # Hashing a code object is slow. The readings keep each one alive, so its address will do.
            key = entry.code if isinstance(entry.code, str) else id(entry.code)
            # A function that is still running has no new calls, but its callees may have.
            calls = entry.callcount + sum([callee.callcount for callee in entry.calls or ()])
            if seen_calls.get(key) != calls:
                seen_calls[key] = calls
                caller = _label(entry.code)
                fresh[None, caller] = _counts(entry)
                fresh.update(((caller, _label(callee.code)), _counts(callee)) for callee in entry.calls or ())
        changes = {pair: _sum(counts, seen.get(pair, _NOTHING), -1) for pair, counts in fresh.items()}
        seen.update(fresh)
        for part in dict.fromkeys(parts):
            if part in tables or len(tables) <= MAX_PROFILES:
                table = tables[part]
                for pair, change in changes.items():
                    if change[0] > 0:
                        table[pair] = _sum(table.get(pair, _NOTHING), change)
    return tables


def _label(code: Any) -> _Function:
    return ("~", 0, code) if isinstance(code, str) else (code.co_filename, code.co_firstlineno, code.co_name)


def _counts(entry: Any) -> _Counts:
    return entry.callcount, entry.callcount - entry.reccallcount, entry.inlinetime, entry.totaltime


def _sum(a: _Counts, b: _Counts, sign: int = 1) -> _Counts:
    return a[0] + sign * b[0], a[1] + sign * b[1], a[2] + sign * b[2], a[3] + sign * b[3]


def _without_own_work(table: _Table) -> dict[_Function, tuple[Any, ...]]:
    """The table in the format of pstats, without envprof's functions and whatever only they called."""
    totals = {callee: counts for (caller, callee), counts in table.items() if caller is None}
    callees = collections.defaultdict(list)
    for caller, callee in table:
        if caller:
            callees[caller].append(callee)
    own = {
        function
        for function in (*totals, *callees)
        if function[0].startswith(OWN_FOLDER) and not function[0].endswith(_PASSING_FILES)
    }
    waiting = list(own)
    while waiting:
        for callee in callees[caller := waiting.pop()]:
            if callee in totals and callee not in own:
                totals[callee] = _sum(totals[callee], table[caller, callee], -1)
                if totals[callee][0] <= 0:
                    own.add(callee)
                    waiting.append(callee)
    callers: dict[_Function, dict[_Function, _Counts]] = {f: {} for f in totals if f not in own}
    for (caller, callee), counts in table.items():
        if caller in callers and callee in callers:
            callers[callee][caller] = counts
    return {
        function: (max(primitive, 0), calls, max(own_s, 0.0), max(total_s, 0.0), callers[function])
        for function, (calls, primitive, own_s, total_s) in totals.items()
        if function in callers
    }


def _files(tables: dict[_Part, _Table]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    index = []
    for (kind, name), table in itertools.islice(tables.items(), MAX_PROFILES):
        if not (stats := _without_own_work(table)):
            continue
        stem = f"{kind}-{re.sub(r'[^a-z0-9_]+', '-', name.lower())[:60]}"
        names = (f"{stem}.{number}.prof" if number > 1 else f"{stem}.prof" for number in itertools.count(1))
        file = next(candidate for candidate in names if candidate not in files)
        files[file] = marshal.dumps(stats)
        functions = [
            snapshots.FunctionTotals(
                storable(path), line, storable(title), calls, int(own_s * 1e9), int(all_s * 1e9)
            )
            for (path, line, title), (_, calls, own_s, all_s, _) in stats.items()
            if not path.startswith(OWN_FOLDER)
        ]
        index.append(snapshots.RegionFunctions(storable(name[:200]), kind, file, functions))
    return {**files, snapshots.FUNCTIONS: msgspec.json.encode(index)}
