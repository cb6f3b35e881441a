"""Replaces attributes in a way that can be undone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[object, str, object, object]] = []

    def set(self, owner: object, name: str, value: object) -> None:
        self._made.append((owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[[Any], object]) -> None:
        self.set(owner, name, wrapper(getattr(owner, name)))

    def undo(self) -> None:
        """An attribute that someone has replaced since stays theirs."""
        while self._made:
            owner, name, original, value = self._made.pop()
            if vars(owner).get(name) is not value:
                continue
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
