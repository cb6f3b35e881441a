"""The trackers' client libraries."""

from __future__ import annotations

import importlib.util
import sys

from envprof.messages import Message


def missing(tracker: str) -> Message | None:
    """None if its client is installed. Nothing is imported to find out."""
    module = "prometheus_client" if tracker == "prometheus" else tracker
    if sys.modules.get(module) is not None:
        return None
    found = importlib.util.find_spec(module)
    if found and found.origin:  # wandb's own output folder would pass for a package without one
        return None
    text = f"nothing is exported to {tracker}: {module} is not installed. Install envprof[{tracker}]."
    return Message("export-missing", text)
