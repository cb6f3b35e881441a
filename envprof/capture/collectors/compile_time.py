"""Times torch.compile, and notes its graph breaks and who made it compile a function again."""

from __future__ import annotations

import collections
import contextlib
import sys
from types import CodeType
from typing import Any

from envprof.capture.compat import compiler, names
from envprof.capture.compat.dynamo import unseen
from envprof.capture.context import Collector, Context
from envprof.capture.runtime import user_code
from envprof.capture.runtime.interpreter import raised_by_signal_handler
from envprof.originals import perf_counter_ns
from envprof.store import snapshots, traced
from envprof.store.samples import Frame

_MAX_RECOMPILES = 256
_MAX_REASON_CHARS = 160


class CompileTimer(Collector):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._callbacks = (self._starting, self._ended)
        self._lists: tuple[list[Any], list[Any]] | None = None
        self._module: object = None
        self._started_ns: int | None = None
        self._recompile: snapshots.Recompile | None = None
        self._recompiles: collections.deque[snapshots.Recompile] = collections.deque(maxlen=_MAX_RECOMPILES)
        self._failures: dict[int, int] = {}  # by the id of the code, which must not be kept alive
        self._breaks: traced.GraphBreaks | None = None
        self._times_over_limit = 0
        self._has_compiled = False  # since the breaks were last read
        self.changed = False

    def step_began(self, step: int | None) -> None:
        if step == 0 and self._recompiles:
            self._recompiles.clear()
            self.changed = True
        if self._has_compiled or (self._recompiles and compiler.times_over_limit() != self._times_over_limit):
            self._read_breaks()
        if self._module is None and (module := compiler.dynamo_callbacks()):
            self._module, self._lists = module, compiler.callback_lists(module)
            if self._lists is None:
                name = "_dynamo.callback.callback_handler"
                self._context.note(names.unsupported(name, "recompilation is not seen"))
        if self._lists and self._callbacks[0] not in self._lists[0]:  # torch.compiler.reset() clears them
            for listed, callback in zip(self._lists, self._callbacks, strict=True):
                listed.append(callback)

    @unseen
    def _starting(self, *_: object) -> None:
        self._started_ns = perf_counter_ns()
        try:
            self._recompile = self._describe()
        except Exception as error:  # dynamo would pass it on to the job
            if raised_by_signal_handler(error):
                raise
            self._context.fail(error)

    @unseen
    def _ended(self, *_: object) -> None:
        if self._started_ns is None:
            return
        duration_ns, self._started_ns = perf_counter_ns() - self._started_ns, None
        self._has_compiled = True
        self._context.rows.counters.compile_ns += duration_ns
        if self._recompile:
            self._recompile.duration_ns = duration_ns
            self._recompiles.append(self._recompile)
            self._recompile, self.changed = None, True

    def _describe(self) -> snapshots.Recompile | None:
        frame_id, step = compiler.recompiled_frame(), self._context.rows.step
        if frame_id is None:
            return None
        code, reason = self._newest_failure()
        if not step:
            return None
        return snapshots.Recompile(
            step=step,
            frame_id=frame_id,
            duration_ns=0,
            chain=user_code.chain(sys._getframe()),
            function=getattr(code, "co_name", None),
            reason=reason,
        )

    def _newest_failure(self) -> tuple[CodeType | None, str | None]:
        failed, before = compiler.failed_guards(), self._failures
        self._failures = {id(code): len(reasons) for code, reasons in failed.items()}
        for code, reasons in reversed(failed.items()):
            if new := reasons[before.get(id(code), 0) :]:
                # As "0/3: step == 7  # the source line", for the version that was used last.
                reason = str(new[0]).partition(": ")[2].partition("\n")[0].partition("  #")[0]
                return code, reason.strip()[:_MAX_REASON_CHARS] or None
        return None, None

    def _read_breaks(self) -> None:
        self._has_compiled, self._times_over_limit = False, compiler.times_over_limit()
        counts = collections.Counter(
            (
                tuple(Frame(each.filename, each.lineno or 0, each.name) for each in stack),
                reason.strip().partition("\n")[0][:_MAX_REASON_CHARS],
            )
            for stack, reason in compiler.graph_breaks()[-_MAX_RECOMPILES:]
        )
        found = traced.GraphBreaks(
            breaks=[
                traced.GraphBreak(chain=chain, reason=reason, count=count)
                for (chain, reason), count in counts.items()
            ],
            over_limit=[
                Frame(code.co_filename, code.co_firstlineno, code.co_name) for code in compiler.over_limit()
            ],
        )
        if (found.breaks or found.over_limit) and found != self._breaks:
            self._breaks, self.changed = found, True

    def contents(self) -> dict[str, object]:
        return {snapshots.RECOMPILES: list(self._recompiles), traced.GRAPH_BREAKS: self._breaks}

    def close(self) -> None:
        for listed, callback in zip(self._lists or (), self._callbacks, strict=False):
            with contextlib.suppress(ValueError):
                listed.remove(callback)
        self._lists = None
