"""Samples the Python stack of the thread that steps. Samples locate time; they never measure its share."""

from __future__ import annotations

import collections
import dis
import heapq
from types import CodeType

import numpy as np

from envprof.capture.collectors.serving import Serving
from envprof.capture.context import Collector
from envprof.capture.runtime import user_code
from envprof.capture.runtime.interpreter import OWN_FOLDER, current_frames, stack_of
from envprof.capture.steps import phases
from envprof.capture.steps.rows import RowBuilder
from envprof.originals import main_thread_id, time
from envprof.store import samples, steps
from envprof.store.folder import ProcessFolder

MAX_STACKS = 10_000
_MAX_DEPTH = 128
_SLOW_FACTOR = 2
_RECENT_STEPS = 256
_MAX_SLOW_STEPS = 256
_STACKS_PER_SLOW_STEP = 6
_LONG_STEP_NS = 20_000_000
_LONG_PAUSE_NS = 5_000_000
_NEAR_NS = 60_000_000  # of other work between two samples

_Step = tuple[int, int]  # numbering, index
_Key = tuple[int, int, bool]  # stack, phase, and whether in a rollout
_Times = dict[_Key, list[int]]  # samples, nanoseconds


class Sampler(Collector):
    file = samples.SNAPSHOT

    def __init__(self, rows: RowBuilder, serving: Serving) -> None:
        self._serving = serving
        self._rows = rows
        self._first_thread = phases.current.thread
        self._last_ns = time.perf_counter_ns()
        self._own_ns = 0
        self._frames: dict[tuple[str, int, str], int] = {}
        self._stacks: dict[tuple[int, ...], int] = {(): 0}
        self._taken: collections.deque[tuple[_Step, _Key, int]] = collections.deque()
        self._by_step: dict[_Step, _Times] = {}
        self._by_kind: dict[samples.StepKind, _Times] = {}
        self._recent_ns = np.empty(0, np.int64)
        self._numbering = 0
        self._slow_steps: list[tuple[int, int, list[samples.StackTime]]] = []  # a heap by duration
        self._gc_ns = 0
        self._collecting: dict[int, int] = {}  # the time in garbage collections, by stack
        self._collect_calls: list[int] = []  # the stacks that call `gc.collect`

    def tick(self) -> None:
        rows = self._rows
        now_ns = time.perf_counter_ns()
        elapsed_ns, self._last_ns = now_ns - self._last_ns, now_ns
        thread = rows.thread or self._first_thread
        # Saving a window holds the GIL, and that time is not the job's.
        own_ns = thread.totals_ns[phases.OWN]
        elapsed_ns, self._own_ns = elapsed_ns - abs(own_ns - self._own_ns), own_ns
        gc_ns = rows.counters.gc_ns
        paused_ns, self._gc_ns = gc_ns - self._gc_ns, gc_ns
        # A collection holds the GIL, so a long one has just ended, unless samples are far apart.
        collected = paused_ns > _LONG_PAUSE_NS and bool(rows.step)
        position = _position(thread.ident) if collected else None
        places = stack_of(thread.ident) or stack_of(main_thread_id())
        if thread.phase == phases.OWN or elapsed_ns <= 0:
            return
        if self._serving.is_idle(thread, places, elapsed_ns) or not places:
            return
        # The wait for the GIL can be long, so each sample stands for the time since the one before.
        stack = self._stack_id(places)
        key = (stack, thread.phase, thread.is_in_rollout(now_ns))
        self._taken.append(((rows.numbering, rows.step or 0), key, elapsed_ns))
        if collected:
            if position and stack not in self._collect_calls and _called_collect(*position):
                self._collect_calls.append(stack)
            if elapsed_ns - paused_ns < _NEAR_NS or stack in self._collect_calls:
                self._collecting[stack] = self._collecting.get(stack, 0) + paused_ns

    def _stack_id(self, places: list[tuple[str, int | None, str]]) -> int:
        known, stack = self._frames, []
        full = len(self._stacks) >= MAX_STACKS
        for file, line, function in places:
            key = (file, line or 0, function)
            index = known.get(key)
            if index is None and not key[0].startswith(OWN_FOLDER):
                if full:
                    return 0
                index = known[key] = len(known)
            if index is not None:
                stack.append(index)
        del stack[_MAX_DEPTH // 2 : -_MAX_DEPTH // 2]
        outermost_first = tuple(reversed(stack))
        if full:
            return self._stacks.get(outermost_first, 0)
        return self._stacks.setdefault(outermost_first, len(self._stacks))

    def flush(self, folder: ProcessFolder, rows: steps.Rows, final: bool) -> None:
        for _ in range(len(self._taken)):
            step, key, elapsed_ns = self._taken.popleft()
            _add(self._by_step.setdefault(step, {}), key, 1, elapsed_ns)
        if len(rows):
            self._file_ended_steps(rows)

    def _file_ended_steps(self, rows: steps.Rows) -> None:
        ordinary_ns = rows["duration_ns"][rows["flags"] == 0]
        self._recent_ns = np.concatenate([self._recent_ns, ordinary_ns])[-_RECENT_STEPS:]
        slow_ns = _SLOW_FACTOR * np.sort(self._recent_ns)[len(self._recent_ns) // 2 :][:1].sum()
        numbering, last = int(rows["numbering"][-1]), int(rows["index"][-1])
        if numbering != self._numbering:
            self._numbering, self._slow_steps = numbering, []
        for step in [step for step in self._by_step if step <= (numbering, last)]:
            position = len(rows) - 1 - (last - step[1])
            kind: samples.StepKind
            if step[0] != numbering or step[1] == 0:
                kind = "startup"
            elif position < 0:
                kind = "special"
            elif flags := rows["flags"][position]:
                kind = "evaluation" if flags & steps.EVALUATION else "special"
            else:
                kind = "slow" if rows["duration_ns"][position] > slow_ns else "ordinary"
            times = self._by_step.pop(step)
            for key, (count, time_ns) in times.items():
                _add(self._by_kind.setdefault(kind, {}), key, count, time_ns)
            if kind == "slow" and rows["duration_ns"][position] > _LONG_STEP_NS:
                self._keep_slow_step(step[1], int(rows["duration_ns"][position]), times)

    def _keep_slow_step(self, step: int, duration_ns: int, times: _Times) -> None:
        main = sorted(_stack_times("slow", times), key=lambda found: -found.time_ns)[:_STACKS_PER_SLOW_STEP]
        heapq.heappush(self._slow_steps, (duration_ns, step, main))
        if len(self._slow_steps) > _MAX_SLOW_STEPS:
            heapq.heappop(self._slow_steps)

    def snapshot(self) -> samples.Samples:
        groups = list(self._by_kind.items())
        groups += [("open" if index else "startup", times) for (_, index), times in self._by_step.items()]
        collecting, collect_calls = list(self._collecting.copy().items()), self._collect_calls.copy()
        stacks = list(self._stacks)  # before the frames, which the other thread adds first
        return samples.Samples(
            stacks=stacks,
            frames=[samples.Frame(*key) for key in list(self._frames)],
            times=[found for kind, times in groups for found in _stack_times(kind, times)],
            library_paths=list(user_code.library_folders()),
            user_paths=list(user_code.user_paths),
            slow_steps=[samples.SlowStep(step, times) for _, step, times in self._slow_steps],
            collecting=collecting,
            collect_calls=collect_calls,
        )


def _position(thread: int) -> tuple[CodeType, int] | None:
    frame = current_frames().get(thread)
    return (frame.f_code, frame.f_lasti) if frame else None


def _called_collect(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset is to something named `collect`."""
    if "collect" not in code.co_names:
        return False
    done = [instruction for instruction in dis.get_instructions(code) if instruction.offset <= offset]
    return any(found.opcode in dis.hasname and found.argval == "collect" for found in done[-4:])


def _stack_times(kind: samples.StepKind, times: _Times) -> list[samples.StackTime]:
    return [
        samples.StackTime(stack, phases.NAMES[phase], kind, count, time_ns, in_rollout)
        for (stack, phase, in_rollout), (count, time_ns) in times.items()
    ]


def _add(times: _Times, key: _Key, count: int, time_ns: int) -> None:
    total = times.setdefault(key, [0, 0])
    total[0] += count
    total[1] += time_ns
