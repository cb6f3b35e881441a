"""A user's own subclass of `envprof.Profiler`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable

from envprof.capture.context import ALL_PHASES, Collector, Context, Needs
from envprof.capture.runtime import interpreter
from envprof.capture.steps.phases import NAMES
from envprof.messages import InputError, Message, cause
from envprof.originals import threads
from envprof.store import snapshots
from envprof.user_profiler import Profiler

_MAX_SUMMARY_CHARS = 100_000


def is_named(profiler: str) -> bool:
    return ":" in profiler


def find_class(name: str) -> type[Profiler]:
    module, _, path = name.partition(":")
    try:
        found: object = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"profiler {name} cannot be imported ({cause(error, 200)})") from error
    if not (isinstance(found, type) and issubclass(found, Profiler)):
        raise InputError(f"profiler {name} is not a subclass of envprof.Profiler")
    return found


class _Started(threads._local):
    def __init__(self) -> None:
        self.names: list[str] = []


class UserProfiler(Collector):
    """The class is looked up at the job's first activity: when torch is imported it may not exist yet."""

    needs = Needs("every", ALL_PHASES)

    def __init__(self, context: Context) -> None:
        self._context = context
        self._name = context.options.profiler
        self._profiler: Profiler | None = None
        self._sought = False
        self._started = _Started()

    def entered(self, phase: int, subject: object) -> None:
        self.region_entered(NAMES[phase])

    def left(self, phase: int, subject: object, returned: bool) -> None:
        self.region_left(NAMES[phase])

    def region_entered(self, name: str) -> None:
        if self._load():
            self._started.names.append(name)
            self._call("start", name)

    def region_left(self, name: str) -> None:
        if name in self._started.names:
            self._started.names.remove(name)
            self._call("stop", name)

    def marked(self, name: str) -> None:
        self._call("mark", name)

    def step_began(self, step: int | None) -> None:
        if step:
            self._call("step", step - 1)

    def close(self) -> None:
        """Asks for the summary while a message about it can still reach the log."""
        if not self._context.ending or self._context.failed:
            return
        text = self._call("summary")
        if isinstance(text, str):
            kept = str.__str__(text)[:_MAX_SUMMARY_CHARS]
            self._context.write(lambda folder: folder.write_snapshot(snapshots.USER_SUMMARY, kept))
        elif text is not None:
            self._give_up(f"profiler {self._name} gave a summary of type {type(text).__name__}, not str")

    def _load(self) -> bool:
        if not self._sought:
            self._sought = True
            try:
                kind = find_class(self._name)
            except InputError as error:
                self._give_up(str(error))
            else:
                built = self._guarded("__init__", kind)
                self._profiler = built if isinstance(built, Profiler) else None
        return self._profiler is not None

    def _call(self, method: str, *arguments: object) -> object:
        profiler = self._profiler if self._load() else None
        if profiler is None:
            return None
        return self._guarded(method, lambda: getattr(profiler, method)(*arguments))

    def _guarded(self, method: str, call: Callable[[], object]) -> object:
        try:
            return call()
        except (Exception, SystemExit) as error:
            if interpreter.raised_by_signal_handler(error):
                raise
            self._give_up(f"profiler {self._name} failed in {method} ({cause(error, 200)})")
            return None

    def _give_up(self, problem: str) -> None:
        self._profiler = None
        text = f"{problem}; it is off. Steps and regions are still timed."
        self._context.note(Message("profiler-failed", text))
