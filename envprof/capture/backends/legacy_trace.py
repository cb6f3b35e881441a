"""The legacy profiler's events as Kineto would have written them, so that one analysis serves both."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from envprof.capture.windows.backend import Capture
from envprof.originals import open, os
from envprof.tracefile.write import finish_trace

Event = dict[str, Any]

_USER_SCOPE = 7
# torch leaves these out of its own tables.
_HIDDEN = frozenset(
    {
        "profiler::_record_function_enter",
        "profiler::_record_function_enter_new",
        "profiler::_record_function_exit",
        "aten::is_leaf",
        "aten::output_nr",
        "aten::_version",
    }
)


class Conversion:
    def __init__(self, threads: list[list[Any]], native_thread: int, with_shapes: bool) -> None:
        """`native_thread` started the profiler. Other threads keep torch's numbers."""
        self.events: list[Event] = []
        self.ranges = 0
        self._pid = os.getpid()
        self._with_shapes = with_shapes
        self._open: dict[int, Event] = {}
        self._allocated_bytes = [0, 0]
        marks = {_name(e): e for events in threads for e in events if e.kind() == "mark"}
        self._start = marks["__start_profile"]
        self.start_ns = round(self._start.start_us() * 1000)  # on torch's clock
        self._tids = {self._start.thread_id(): native_thread}
        ended: list[tuple[int, float]] = []
        for events in threads:
            for event in events:
                self._add(event, ended)
        for handle, end_us in ended:  # a range may end on another thread than it began on
            if begun := self._open.pop(handle, None):
                begun["dur"] = round(end_us - begun["ts"], 3)
        self.range_left_open = any(event["tid"] == native_thread for event in self._open.values())
        stop_us = self._time_us(marks["__stop_profile"])
        for begun in self._open.values():
            begun["dur"] = round(stop_us - begun["ts"], 3)
        self.events.sort(key=lambda event: event["ts"])

    def _time_us(self, event: Any) -> float:
        elapsed_us: float = self._start.cpu_elapsed_us(event)
        return round(elapsed_us, 3)

    def _add(self, event: Any, ended: list[tuple[int, float]]) -> None:
        kind, time_us = event.kind(), self._time_us(event)
        if kind == "pop":
            ended.append((event.handle(), time_us))
            return
        thread = event.thread_id()
        place = {"pid": self._pid, "tid": self._tids.get(thread, thread), "ts": time_us}
        if kind == "push" and (name := _name(event)) not in _HIDDEN:
            category = "user_annotation" if event.scope() == _USER_SCOPE else "cpu_op"
            begun = {"ph": "X", "cat": category, "name": name, **place, "dur": 0, "args": self._args(event)}
            self._open[event.handle()] = begun
            self.events.append(begun)
            self.ranges += 1
        elif kind == "memory_alloc":
            args = self._memory_args(event)
            self.events.append(
                {"ph": "i", "cat": "cpu_instant_event", "s": "t", "name": "[memory]", **place, "args": args}
            )

    def _args(self, event: Any) -> dict[str, Any]:
        args: dict[str, Any] = {"External id": event.handle()}
        if (sequence := event.sequence_nr()) >= 0:
            args["Sequence number"] = sequence
            args["Fwd thread id"] = event.fwd_thread_id()
        if self._with_shapes:
            args["Input Dims"] = event.shapes()
        if flops := event.flops():
            args["flops"] = flops
        return args

    def _memory_args(self, event: Any) -> dict[str, Any]:
        """The legacy profiler gives no addresses."""
        on_device = bool(event.cuda_memory_usage())
        size_bytes = event.cuda_memory_usage() or event.cpu_memory_usage()
        self._allocated_bytes[on_device] += size_bytes
        return {
            "Bytes": size_bytes,
            "Total Allocated": self._allocated_bytes[on_device],
            "Device Type": int(on_device),
            "Device Id": max(event.device(), 0) if on_device else -1,
        }


def _name(event: Any) -> str:
    try:
        return str(event.name())
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")


def store(capture: Capture, events: list[Event], metadata: Mapping[str, object], limit_bytes: int) -> None:
    """Puts the trace in `capture`, less the last of `events` if it does not fit `limit_bytes`."""
    room_bytes = limit_bytes - len(msgspec.json.encode(metadata, enc_hook=str)) - 1024
    with tempfile.TemporaryDirectory(prefix="envprof-") as scratch:
        raw = Path(scratch, "trace.json")
        with open(raw, "wb") as file:
            separator = b'{"schemaVersion": 1, "traceEvents": [\n'
            for event in events:
                line = separator + msgspec.json.encode(event)
                if (room_bytes := room_bytes - len(line)) < 0:
                    capture.truncated = True
                    break
                file.write(line)
                separator = b",\n"
            if not file.tell():
                return
            file.write(b"\n]}\n")
        trace = finish_trace(raw, names={}, categories={}, args={}, metadata=metadata)
    capture.trace, capture.size_bytes = trace.data, trace.size_bytes
    capture.messages += trace.messages
