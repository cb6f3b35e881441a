"""Splits a trace's text into batches of whole events and the metadata around them.

A batch ends at what looks like the gap between two events. If the guess is wrong, or an event is damaged,
the strict decoder fails and the batch shrinks, down to one event for the forgiving parser.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from envprof.messages import InputError, Message
from envprof.tracefile.repair import MAX_DEPTH, Incomplete, Parser, TooDeep, Unreadable, read_event
from envprof.tracefile.source import Progress, Source

T = TypeVar("T")

# Small enough for a batch's objects to stay in the processor's cache.
BATCH_BYTES = 1 << 18
MAX_VALUE_BYTES = 16 << 20
MAX_LOST_EVENTS = 100_000
_LOOKAHEAD_BYTES = 1 << 17

_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb"}\s*,\s*{")
_SEPARATOR = re.compile(rb"[\s,]*")
_LINE_STRING = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"')
_REFUSED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class NotATrace(InputError):
    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is not a trace: {why}")


class Scan:
    """One pass over a file. Metadata that follows the events is known once `batches` is exhausted."""

    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.metadata: dict[str, Any] = {}
        self.is_bare_list = False
        self.repairs: Counter[str] = Counter()
        self.lost_events = 0
        self.cut = False
        self._lost_metadata = False
        self._source = Source(path, progress)
        self._chunks = iter(self._source)
        self._text = b""
        self._position = 0
        self._read_head()

    def batches(
        self, decode: Callable[[bytes], T], adapt: Callable[[dict[str, Any]], object] = lambda event: event
    ) -> Iterator[T]:
        """`decode` gets a JSON array of events and raises as msgspec does.

        An event that it refuses is repaired, passed through `adapt` and offered again.
        """
        size_bytes = BATCH_BYTES
        commas = 0
        while self._next_event(commas):
            commas = 1
            self._fill(size_bytes + _LOOKAHEAD_BYTES)
            start = self._position
            gap = _BETWEEN_EVENTS.search(
                self._text, start + size_bytes, start + size_bytes + _LOOKAHEAD_BYTES
            )
            if gap:
                try:
                    batch = decode(b"".join((b"[", memoryview(self._text)[start : gap.start() + 1], b"]")))
                except _REFUSED:
                    pass
                else:
                    self._position = gap.start() + 1
                    size_bytes = min(2 * size_bytes + 64, BATCH_BYTES)
                    yield batch
                    continue
            if size_bytes:
                size_bytes = size_bytes // 4 if size_bytes > 256 else 0
                commas = 0
            elif (event := self._repair_event()) is not None:
                try:
                    batch = decode(msgspec.json.encode([adapt(event)]))
                except _REFUSED:
                    self._lose_event()
                else:
                    yield batch
        self._read_tail()

    def messages(self) -> list[Message]:
        messages = []
        if self.repairs:
            what = ", ".join(f"{kind} ({count})" for kind, count in sorted(self.repairs.items()))
            text = f"{self.path.name} is not valid JSON; repaired {what}. Nothing needs doing."
            messages.append(Message("trace-repaired", text))
        if self.cut or self._source.damage:
            why = self._source.damage or "it is cut off"
            text = (
                f"{self.path.name} is incomplete: {why}. Every whole event before that point is used, "
                "so totals may be too low. Copy or record the trace again."
            )
            messages.append(Message("trace-cut", text))
        if self.lost_events:
            text = (
                f"{self.path.name}: left out {self.lost_events} damaged event(s) or stretches of text, "
                "so totals may be too low. Copy or record the trace again."
            )
            messages.append(Message("trace-events-lost", text))
        if self._lost_metadata:
            text = (
                f"{self.path.name}: some text outside the list of events is unreadable, so the rank or "
                "host may be missing. If several traces were joined, only the first is read; pass each file."
            )
            messages.append(Message("trace-metadata-lost", text))
        return messages

    def _fill(self, size_bytes: int) -> bool:
        """Reads until `size_bytes` lie ahead; False if the file ends first."""
        ahead = len(self._text) - self._position
        if ahead >= size_bytes:
            return True
        parts: list[bytes | memoryview] = [memoryview(self._text)[self._position :]]
        while ahead < size_bytes and (chunk := next(self._chunks, b"")):
            parts.append(chunk)
            ahead += len(chunk)
        if len(parts) > 1:
            self._text, self._position = b"".join(parts), 0
        return ahead >= size_bytes

    def _read_more(self, what: str) -> bool:
        ahead = len(self._text) - self._position
        if ahead > MAX_VALUE_BYTES:
            raise InputError(f"{self.path}: {what} is larger than the limit of {MAX_VALUE_BYTES >> 20} MiB")
        self._fill(min(2 * ahead, MAX_VALUE_BYTES) + 1)
        return len(self._text) - self._position > ahead

    def _too_deep(self) -> InputError:
        return InputError(f"{self.path}: values are nested deeper than the limit of {MAX_DEPTH} levels")

    def _read_head(self) -> None:
        self._fill(_LOOKAHEAD_BYTES)
        self._text = self._text.lstrip()
        if self._text.startswith(b"["):
            self.is_bare_list = True
            self._position = 1
            if not self._text[1:].lstrip().startswith(b"{"):
                raise NotATrace(self.path, "it is a list, but not of events")
            return
        if not self._text.startswith(b"{"):
            why = "it is neither JSON nor gzipped JSON" if self._text else "it is empty"
            raise NotATrace(self.path, self._source.damage or why)
        while not (key := _find_events_key(self._text)):
            if len(self._text) > MAX_VALUE_BYTES:
                raise NotATrace(self.path, f'no "traceEvents" list in its first {MAX_VALUE_BYTES >> 20} MiB')
            if not self._read_more("the metadata"):
                raise NotATrace(self.path, self._source.damage or 'it has no "traceEvents" list')
        self._read_metadata(self._text[: key.start()].rstrip().removesuffix(b",") + b"}")
        self._position = key.end()

    def _read_tail(self) -> None:
        while self._read_more("the metadata"):
            pass
        tail = self._text[self._position + 1 :].strip()
        self._text = b""
        if self.cut:
            return
        if self.is_bare_list:
            self._lost_metadata |= bool(tail)
        elif not tail:
            self.cut = True
        else:
            self._read_metadata(b"{" + tail.removeprefix(b","))

    def _read_metadata(self, text: bytes) -> None:
        with contextlib.suppress(*_REFUSED):
            self.metadata.update(msgspec.json.decode(text))
            return
        parser = Parser(text)
        values: dict[str, Any] = {}
        try:
            parser.read_object(values)
            self._lost_metadata |= parser.position < len(text)
        except TooDeep:
            raise self._too_deep() from None
        except Unreadable:
            self._lost_metadata = True
        self.repairs.update(parser.repairs)
        for key, value in values.items():
            try:
                self.metadata[key] = msgspec.json.decode(msgspec.json.encode(value))
            except msgspec.DecodeError:
                self._lost_metadata = True

    def _next_event(self, commas: int) -> bool:
        """Moves over the separator, which should hold `commas` commas. False at the end of the list."""
        while True:
            separator = _SEPARATOR.match(self._text, self._position)
            assert separator is not None
            if separator.end() < len(self._text):
                break
            if not self._read_more("the gap between two events"):
                self.cut = True
                return False
        self._position = separator.end()
        more = not self._text.startswith(b"]", self._position)
        if separator[0].count(b",") != (commas if more else 0):
            self.repairs["a missing or stray comma"] += 1
        return more

    def _repair_event(self) -> dict[str, Any] | None:
        while True:
            try:
                event, parser = read_event(self._text, self._position)
            except TooDeep:
                raise self._too_deep() from None
            except Unreadable as error:
                if isinstance(error, Incomplete) and self._read_more("one event"):
                    continue
                self._skip_damage()
                return None
            self._position = parser.position
            self.repairs.update(parser.repairs)
            return event

    def _skip_damage(self) -> None:
        while not (gap := _BETWEEN_EVENTS.search(self._text, self._position)):
            if not self._read_more("a damaged stretch"):
                self._position = len(self._text)
                return
        self._position = gap.start() + 1
        self._lose_event()

    def _lose_event(self) -> None:
        self.lost_events += 1
        if self.lost_events > MAX_LOST_EVENTS:
            raise NotATrace(self.path, f"more than {MAX_LOST_EVENTS:,} of its events are unreadable")


def _find_events_key(text: bytes) -> re.Match[bytes] | None:
    """The top-level "traceEvents", rather than one inside another key's value."""
    depth = position = 0
    for key in _EVENTS_KEY.finditer(text):
        outside_strings = _LINE_STRING.sub(b"", text[position : key.start()])
        depth += outside_strings.count(b"{") - outside_strings.count(b"}")
        position = key.start()
        if depth <= 1:
            return key
    return None
