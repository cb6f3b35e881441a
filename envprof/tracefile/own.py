"""envprof's own events in a trace.

Every profiler can record a named range, so each of these travels as a range whose name describes it,
in letters that survive torch's export. Saving the trace turns the range into the event.
"""

from __future__ import annotations

import base64
from typing import Any

import msgspec
from msgspec import Struct

from envprof.messages import storable
from envprof.tracefile import tracks

PREFIX = "envprof:"

PYTHON = "python_function"
FRAMEWORK = "envprof_framework"
GROUP = "envprof_group"
MODULE_PREFIX = "nn.Module: "
HOST_MEMORY = "host memory"


class OwnEvent(Struct, array_like=True, omit_defaults=True):
    category: str
    name: str
    track: int = tracks.SAME
    unix_ns: int | None = None  # if it happened at another time than the range
    duration_ns: int = 0
    phase: str = "X"
    args: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(OwnEvent).decode


def range_name(event: OwnEvent) -> str:
    event.name = storable(event.name)
    return PREFIX + base64.b64encode(msgspec.json.encode(event)).decode()


def described_by(name: str) -> OwnEvent | None:
    """None for a range of the job's that happens to begin like ours."""
    try:
        return _decode(base64.b64decode(name[len(PREFIX) :], validate=True))
    except (ValueError, msgspec.DecodeError):
        return None


class Restorer:
    """Turns one trace's ranges into the events that they describe."""

    def __init__(self, side_tracks: tracks.Tracks) -> None:
        self._known: dict[str, OwnEvent | None] = {}
        self._tracks = side_tracks
        self._dated: list[tuple[OwnEvent, dict[str, object]]] = []

    def describe(self, name: object) -> OwnEvent | None:
        if not isinstance(name, str) or not name.startswith(PREFIX):
            return None
        if name not in self._known:
            self._known[name] = described_by(name)
        return self._known[name]

    def restore(self, own: OwnEvent, pid: int, tid: int, ts: object, dur: object) -> dict[str, object] | None:
        """None for an event with a time of its own, which comes with the `rest`."""
        event: dict[str, object] = {"ph": own.phase, "cat": own.category, "name": own.name, "pid": pid}
        event["tid"] = self._tracks.tid(pid, tid, own.track)
        if own.unix_ns is None:
            return {**event, "ts": ts, "dur": dur, "args": own.args or {}}
        self._dated.append((own, event))
        return None

    def rest(self, base_ns: int) -> list[dict[str, object]]:
        """`base_ns` is the trace's time zero, which some versions of torch write after the events."""
        events: list[dict[str, object]] = []
        # A batch that turns out to be damaged is read again, and its events are then here twice.
        for own, event in {id(own): (own, event) for own, event in self._dated}.values():
            length = {"dur": own.duration_ns / 1000} if own.phase == "X" else {}
            start_us = ((own.unix_ns or 0) - base_ns) / 1000
            events.append({**event, "ts": start_us, **length, "args": own.args or {}})
        return events
