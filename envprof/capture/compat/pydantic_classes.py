"""Keeps envprof's import of pydantic from disturbing a job that never asked for it."""

from __future__ import annotations

import sys
from typing import Any

from envprof.capture.compat.patches import Patches


def make_inspectable(patches: Patches) -> None:
    """eventlet calls `vars()` on every object, and would print a traceback for these placeholders."""
    placeholder = getattr(sys.modules.get("pydantic._internal._mock_val_ser"), "MockValSer", None)
    if find := getattr(placeholder, "__getattr__", None):

        def find_attribute(self: object, name: str) -> Any:
            if name == "__dict__":
                raise AttributeError(name)
            return find(self, name)

        patches.set(placeholder, "__getattr__", find_attribute)
