"""`profile` and `load`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from envprof.isolation import Isolated
from envprof.messages import InputError, Message
from envprof.schedule import Action, Cycles

if TYPE_CHECKING:
    from envprof.api.result import Result
    from envprof.api.session import Session


def load(path: str | os.PathLike[str]) -> Result:
    """The summary of a run, of an output folder's newest run, of a summary.json or of traces.

    Raises ValueError, with the cause, if `path` holds none of these.
    """
    with Isolated():
        from envprof.api.result import Result
        from envprof.reader.load import load_summary
        from envprof.store.files import write_if_allowed

        return Result.of(load_summary([Path(path).expanduser()], keep=write_if_allowed))


def profile(on_result: Callable[[Result], object] | None = None, **options: Any) -> Profile:
    """Profiles a `with` block. `options` are the keys of PROF_OPTIONS; a bad one raises ValueError."""
    return Profile(on_result, options)


class Profile:
    """After the block, `summary` is its result and `path` its run folder; None if nothing was recorded."""

    def __init__(self, on_result: Callable[[Result], object] | None, options: dict[str, Any]) -> None:
        if on_result is not None and not callable(on_result):
            raise InputError(f"on_result must be callable, not {type(on_result).__name__}")
        # Import torch first. With PROF_OPTIONS set it imports the capture, which must not be half imported.
        importlib.import_module("torch")
        with Isolated():
            from envprof.api import session

        self.summary: Result | None = None
        self.path: Path | None = None
        self._on_result = on_result
        self._schedule = None
        if callable(schedule := options.get("schedule")) and not isinstance(schedule, Cycles):
            self._schedule = _with_our_actions(options.pop("schedule"))
        self._options = session.checked_options(options)
        self._session: Session | None = None

    def __repr__(self) -> str:
        if self.summary is None:
            return f"<envprof block: {'recording' if self._session else 'nothing recorded'}>"
        return f"<envprof block: {self.summary._description()}; saved in {str(self.path)!r}>"

    def _repr_html_(self) -> str | None:
        if self.summary is None or self.path is None:
            return None
        return self.summary._repr_html_(saved=str(self.path / "report.html"))

    def __enter__(self) -> Profile:
        from envprof.api.session import Session

        if self._session:
            raise RuntimeError("this envprof.profile() is already recording; make another for an inner block")
        self.summary = self.path = None
        self._session = Session(self._options, self._schedule)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        from envprof.api.session import tell

        session, self._session = self._session, None
        if session is None or (result := session.finish(error)) is None:
            return
        self.summary, self.path = result
        if self._on_result:
            try:
                self._on_result(self.summary)
            except Exception as failure:
                problem = f"on_result raised {type(failure).__name__}: {failure}"
                tell(Message("callback-failed", f"{problem}. The results are in {self.path}."))


def _with_our_actions(schedule: Callable[[int], Any]) -> Callable[[int], Action]:
    """torch's schedules work too: their actions have the same names."""

    def action(step: int) -> Action:
        given = schedule(step)
        if (name := getattr(given, "name", "")) not in Action.__members__:
            raise InputError(f"schedule({step}) is {given!r}, expected an envprof.Action")
        return Action[name]

    return action
