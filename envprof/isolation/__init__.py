"""Keeps envprof's own work, on a thread of the job's, apart from the job's patches and files."""

from __future__ import annotations

from envprof.isolation.imports import OwnImports
from envprof.isolation.patches import Unpatched, note_originals

__all__ = ["Isolated", "Unpatched"]


class Isolated:
    """A context for work that calls libraries and imports modules."""

    def __enter__(self) -> None:
        note_originals()
        self._unpatched, self._imports = Unpatched(), OwnImports()
        self._unpatched.__enter__()
        self._imports.__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            self._imports.__exit__()
        finally:
            self._unpatched.__exit__()
