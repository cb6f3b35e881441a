"""Where each module lies in its model."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, NamedTuple

from envprof.capture.compat import objects
from envprof.capture.compat.objects import class_name, walk
from envprof.tracefile import own


class Place(NamedTuple):
    module: weakref.ref[Any]  # tells a reused id apart
    path: str  # <Model>.encoder.layers.0
    range_name: str
    compiled: bool


class ModulePaths:
    """Keeps no module alive, and leaves nothing on one."""

    def __init__(self) -> None:
        self._places: dict[int, Place] = {}
        self._roots: dict[str, weakref.ref[Any]] = {}
        self._tidy_at = 1024

    def find(self, module: object, caller_path: str | None = None) -> Place:
        """A module that no known model holds gets a path below its caller, or else counts as a model."""
        place = self._places.get(id(module))
        if place is None or place.module() is not module:
            path = f"{caller_path}.<{class_name(module)}>" if caller_path else self._root_path(module)
            self._learn(module, path, keep_known=caller_path is not None)
            place = self._places[id(module)]
        return place

    def _root_path(self, module: object) -> str:
        name = class_name(module)
        # Past a few models of one class, as in a list of them, the rest share a path.
        for path in itertools.chain([f"<{name}>"], (f"<{name}#{number}>" for number in range(2, 100))):
            if path not in self._roots or self._roots[path]() is None:
                break
        self._roots[path] = weakref.ref(module)
        return path

    def _learn(self, root: object, root_path: str, *, keep_known: bool) -> None:
        if len(self._places) > self._tidy_at:
            self._places = {key: at for key, at in self._places.copy().items() if at.module() is not None}
            self._tidy_at = max(2 * len(self._places), 1024)
        for path, module in walk(root, root_path):
            known = self._places.get(id(module))
            if keep_known and known and known.module() is module:
                continue
            compiled = objects.compiled_class(module) is not None
            label = f"{own.MODULE_PREFIX}{path} ({'compiled ' if compiled else ''}{class_name(module)})"
            name = own.range_name(own.OwnEvent(own.PYTHON, label))
            self._places[id(module)] = Place(weakref.ref(module), path, name, compiled)
