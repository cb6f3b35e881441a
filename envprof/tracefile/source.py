"""A trace file's text as UTF-8 chunks, whatever its compression and byte-order mark."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from envprof.messages import InputError

if TYPE_CHECKING:  # zlib-ng has zlib's interface, but its own stubs lack a part of it
    import zlib as zlib_ng
else:
    from zlib_ng import zlib_ng

Progress = Callable[[int, int], None]
"""Called with the bytes read from disk so far and the bytes there are in all."""

CHUNK_BYTES = 1 << 18  # small enough to stay in the cache until it is decoded
MAX_TEXT_BYTES = 32 << 30

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = 31


class Source:
    """Iterates over the text. `damage` then says what was wrong with the gzip stream, if anything."""

    def __init__(self, path: Path, progress: Progress | None = None) -> None:
        self.path = path
        self.damage: str | None = None
        self._progress = progress

    def __iter__(self) -> Iterator[bytes]:
        size_bytes = 0
        for chunk in _as_utf8(self._plain()):
            size_bytes += len(chunk)
            if size_bytes > MAX_TEXT_BYTES:
                raise InputError(
                    f"{self.path} holds more than the limit of {MAX_TEXT_BYTES >> 30} GiB of text"
                )
            if chunk:
                yield chunk

    def _stored(self) -> Iterator[bytes]:
        try:
            total_bytes = self.path.stat().st_size
            done_bytes = 0
            with self.path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk
                    done_bytes += len(chunk)
                    if self._progress:
                        self._progress(done_bytes, max(total_bytes, done_bytes))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror or error}") from error

    def _plain(self) -> Iterator[bytes]:
        stored = self._stored()
        first = next(stored, b"")
        chunks = itertools.chain([first], stored)
        return self._inflate(chunks) if first.startswith(_GZIP_MAGIC) else chunks

    def _inflate(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # The gzip module drops the text it has in hand when a stream is cut or corrupt.
        stream = zlib_ng.decompressobj(_GZIP_WBITS)
        for data in chunks:
            while data:
                if stream.eof:
                    if not (data := data.lstrip(b"\0")):
                        break
                    stream = zlib_ng.decompressobj(_GZIP_WBITS)
                before = stream.copy()
                try:
                    yield stream.decompress(data, CHUNK_BYTES)
                except zlib_ng.error:
                    self.damage = "its gzip stream is corrupt"
                    yield _up_to_error(before.decompress, data)
                    return
                data = stream.unused_data if stream.eof else stream.unconsumed_tail
        if not stream.eof:
            self.damage = "its gzip stream is cut off"
            yield _up_to_error(lambda _: stream.flush(), b"\0")


def _up_to_error(decompress: Callable[[bytes], bytes], data: bytes) -> bytes:
    parts = []
    try:
        for index in range(len(data)):
            parts.append(decompress(data[index : index + 1]))
    except zlib_ng.error:
        pass
    return b"".join(parts)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = b""
    while len(first) < len(codecs.BOM_UTF8) and (chunk := next(chunks, None)) is not None:
        first += chunk
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # What a redirect in Windows PowerShell writes.
        for text in codecs.iterdecode(itertools.chain([first], chunks), "utf-16", "replace"):
            yield text.encode()
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks
