"""Turns torch's raw export into what envprof stores: gzipped, strict JSON with the true names.

This runs inside the job, so it streams, needs no numpy and rewrites only the events that change.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from envprof.messages import Message
from envprof.tracefile import own, tracks
from envprof.tracefile.repair import without_surrogates
from envprof.tracefile.scan import Scan

# Launches and kernels carry their operator's External id too, and must keep their own names.
_HOST_CATEGORIES = ("cpu_op", "user_annotation")
_DEVICE_COPY_CATEGORY = "gpu_user_annotation"
_EDITED_CATEGORIES = (*_HOST_CATEGORIES, _DEVICE_COPY_CATEGORY)


@dataclass(frozen=True)
class FinishedTrace:
    data: bytes
    size_bytes: int
    messages: list[Message]


class _Args(Struct, frozen=True, gc=False):
    external_id: Any = field(default=None, name="External id")


class _Key(Struct, gc=False):
    cat: Any = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    ts: Any = None
    dur: Any = None
    args: _Args | None = None


class _Times(Struct, gc=False):
    """As written, which a float may not give back."""

    ts: Raw = Raw(b"null")
    dur: Raw = Raw(b"null")


_times = msgspec.json.Decoder(_Times).decode
_split = msgspec.json.Decoder(list[Raw]).decode
_keys = msgspec.json.Decoder(list[_Key]).decode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def finish_trace(
    source: Path,
    *,
    names: Mapping[int, str],
    categories: Mapping[int, str],
    args: Mapping[int, Mapping[str, object]],
    metadata: Mapping[str, object],
    extra_events: Sequence[Mapping[str, object]] = (),
) -> FinishedTrace:
    """`names`, `categories` and `args` are sparse and keyed by the host event's External id."""
    editor = _Editor(names, categories, args)
    scan = Scan(source)
    output = _Gzip()
    head = _merge(scan.metadata, metadata)
    output.write(b"{" + b"".join(_member(key, value) + b",\n" for key, value in head.items()))
    output.write(b'"traceEvents": [')
    separator = b"\n"
    for batch in filter(None, scan.batches(editor.finish_batch)):
        output.write(separator)
        output.write(batch)
        separator = b",\n"
    base_ns = {**scan.metadata, **metadata}.get("baseTimeNanoseconds")
    dated = editor.restorer.rest(base_ns if isinstance(base_ns, int) else 0)
    if last_events := [*dated, *editor.tracks.names(), *extra_events]:
        output.write(separator + b",\n".join(map(_encode, last_events)))
    if editor.tracks.used:
        scan.metadata[tracks.KEY] = editor.tracks.used
    tail = (b",\n" + _member(key, value) for key, value in scan.metadata.items() if key not in head)
    output.write(b"\n]" + b"".join(tail) + b"}\n")
    # Escaping what torch left unescaped is this function's ordinary work; only losses are news.
    messages = [message for message in scan.messages() if message.id != "trace-repaired"]
    return FinishedTrace(output.close(), output.size_bytes, messages)


class _Editor:
    def __init__(
        self,
        names: Mapping[int, str],
        categories: Mapping[int, str],
        args: Mapping[int, Mapping[str, object]],
    ) -> None:
        self.tracks = tracks.Tracks()
        self.restorer = own.Restorer(self.tracks)
        self._names, self._categories, self._args = names, categories, args
        self._changed = {*names, *categories, *args}

    def finish_batch(self, text: bytes) -> bytes:
        if not text.isascii():
            text.decode()  # msgspec does not check the strings that it skips
        events: list[Any] = _split(text)
        for index, key in enumerate(_keys(text)):
            if key.cat not in _EDITED_CATEGORIES:
                continue
            if described := self.restorer.describe(key.name):
                events[index] = self._restore(events[index], described, key)
                continue
            tid = key.tid if key.cat == _DEVICE_COPY_CATEGORY else self._nested_tid(key)
            known = key.args.external_id if key.args and isinstance(key.args.external_id, int) else -1
            if known in self._changed or tid != key.tid:
                events[index] = self._rewrite(events[index], key.cat, known, tid)
        return b",\n".join(filter(None, events))

    def _nested_tid(self, key: _Key) -> object:
        try:
            return self.tracks.place(key.pid, key.tid, float(key.ts), float(key.dur))
        except (TypeError, ValueError, OverflowError):  # no duration, or a thread that is not a number
            return key.tid

    def _rewrite(self, event: Raw, category: str, known: int, tid: object) -> bytes:
        fields: dict[str, Any] = {**_fields(event), "tid": tid}
        if known in self._names:
            fields["name"] = without_surrogates(self._names[known])
        if category in _HOST_CATEGORIES:
            if known in self._categories:
                fields["cat"] = self._categories[known]
            if known in self._args:
                fields["args"] = {**_fields(fields["args"]), **self._args[known]}
        return _encode(fields)

    def _restore(self, event: Raw, described: own.OwnEvent, key: _Key) -> bytes:
        if key.cat == _DEVICE_COPY_CATEGORY:
            return b""
        on_thread = described.track == tracks.SAME and described.unix_ns is None
        times = _times(event)
        tid: Any = self._nested_tid(key) if on_thread else key.tid
        restored = self.restorer.restore(described, key.pid, tid, times.ts, times.dur)
        return _encode(restored) if restored else b""


class _Gzip:
    def __init__(self) -> None:
        self.size_bytes = 0
        self._stream = zlib.compressobj(1, wbits=31)
        self._parts: list[bytes] = []

    def write(self, text: bytes) -> None:
        self.size_bytes += len(text)
        self._parts.append(self._stream.compress(text))

    def close(self) -> bytes:
        return b"".join([*self._parts, self._stream.flush()])


def _merge(theirs: Mapping[str, Any], ours: Mapping[str, object]) -> dict[str, object]:
    merged = {**ours, **theirs}
    for key, value in ours.items():
        old = theirs.get(key)
        # Ours come first: Holistic Trace Analysis takes the first "rank" in the file.
        both = isinstance(value, Mapping) and isinstance(old, Mapping)
        merged[key] = {**value, **old, **value} if both else value  # type: ignore[dict-item]
    return merged


def _member(key: str, value: object) -> bytes:
    # Holistic Trace Analysis needs the space after the colon.
    return msgspec.json.format(_encode({key: value}), indent=0)[1:-1]


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_plain)
    except UnicodeEncodeError:
        # File names that are not UTF-8 reach Python as lone surrogates.
        text = json.dumps(msgspec.to_builtins(value, enc_hook=_plain), ensure_ascii=False)
        return msgspec.json.encode(json.loads(without_surrogates(text)))


def _plain(value: object) -> object:
    if isinstance(value, Raw):
        return json.loads(bytes(value))
    return dict(value) if isinstance(value, Mapping) else str(value)
