"""Lets the libraries that envprof calls reach the original functions where the job has patched them.

This is only for a thread of the job's. On one of envprof's own, the job could patch again at any moment.
It runs before anything guards imports, so it imports only modules that the interpreter has loaded anyway.
"""

from __future__ import annotations

import sys

from envprof import originals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MODULES = ("os", "os.path", "time", "io", "json", "pathlib", "platform", "shutil", "subprocess", "tempfile")
_CHOSEN = {"builtins": ("open", "print"), "socket": ("gethostname",)}
_WRAPPED = ("execv", "execve", "_exit")  # by envprof itself
_FUNCTIONS = (type(len), type(lambda: None))

_originals: dict[object, dict[str, Any]] = {}  # by module or class


def note_originals() -> None:
    """Of the modules that have been imported since the last call."""
    for name in (*_MODULES, *_CHOSEN):
        module = sys.modules.get(name)
        if module is None or module in _originals or getattr(module.__spec__, "_initializing", False):
            continue
        for owner in (module, module.Path) if name == "pathlib" else (module,):
            _originals[owner] = {
                key: value
                for key, value in vars(owner).items()
                if isinstance(value, _FUNCTIONS) and key in _CHOSEN.get(name, [key]) and key not in _WRAPPED
            }


class _ByThread:
    """Stands in for a patched function: the original on one thread, and the job's on all others."""

    def __init__(self, owner: object, name: str, original: object) -> None:
        self.owner, self.name, self.original = owner, name, original
        self.patched = vars(owner)[name]
        self.thread: int | None = originals.threads.get_ident()

    def _function(self) -> Any:
        if self.thread == originals.threads.get_ident():
            return self.original
        # A module that was imported meanwhile may have kept this object.
        installed = vars(self.owner).get(self.name, self)
        return self.patched if self.thread is not None or installed is self else installed

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self._function()(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> object:
        function = self._function()
        return function.__get__(instance, owner) if hasattr(type(function), "__get__") else function

    def __getattr__(self, name: str) -> object:
        return getattr(self._function(), name)


class Unpatched:
    """A context. In a job that has patched nothing, it changes nothing."""

    def __enter__(self) -> None:
        self._stand_ins = []
        for owner, functions in list(_originals.items()):
            present = vars(owner)
            for name, original in functions.items():
                if present.get(name, original) is not original:
                    self._stand_ins.append(stand_in := _ByThread(owner, name, original))
                    setattr(owner, name, stand_in)

    def __exit__(self, *error: object) -> None:
        for stand_in in self._stand_ins:
            stand_in.thread = None
            if vars(stand_in.owner).get(stand_in.name) is stand_in:
                setattr(stand_in.owner, stand_in.name, stand_in.patched)


note_originals()
