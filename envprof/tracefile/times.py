"""Converts the microseconds written in a trace to exact integer nanoseconds."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from decimal import Decimal

import msgspec
import numpy as np
from numpy.typing import NDArray

from envprof.tracefile.model import Ints

INVALID_NS = -(2**63)

# The year 2112 in microseconds since 1970; a start plus a duration then fits 64 bits of nanoseconds.
_MAX_US = 4.5e15
# Below this, a float is within half a nanosecond of the number written.
_EXACT_FLOAT_US = 2.0**43

_decode_floats = msgspec.json.Decoder(list[float]).decode


def floats_to_ns(values_us: NDArray[np.float64]) -> Ints:
    valid = np.abs(values_us) < _MAX_US
    fraction, whole = np.modf(np.where(valid, values_us, 0.0))
    values_ns = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(valid, values_ns, INVALID_NS)


def texts_to_ns(texts: Sequence[msgspec.Raw]) -> Ints:
    # Some exporters put times in strings.
    joined = b",".join(texts).replace(b'"', b"")
    with contextlib.suppress(msgspec.DecodeError):
        values_us = _floats(joined)
        if len(values_us) == len(texts):
            if np.abs(values_us).max(initial=0) < _EXACT_FLOAT_US:
                return floats_to_ns(values_us)
            points = joined.count(b".")
            plain = not joined.translate(None, b"0123456789.,")
            if plain and not points:
                return floats_to_ns(values_us)
            if plain and points == len(texts):
                parts_ns = floats_to_ns(_floats(joined.replace(b".", b",0.")))
                return np.where(parts_ns[::2] == INVALID_NS, INVALID_NS, parts_ns[::2] + parts_ns[1::2])
    return np.fromiter(map(_text_to_ns, texts), np.int64, len(texts))


def _floats(joined: bytes) -> NDArray[np.float64]:
    values = _decode_floats(b"[" + joined + b"]")
    return np.fromiter(values, np.float64, len(values))


def _text_to_ns(text: msgspec.Raw) -> int:
    try:
        value_us = Decimal(bytes(text).strip(b'"').decode())
        return round(value_us * 1000) if abs(value_us) < _MAX_US else INVALID_NS
    except (ArithmeticError, ValueError):
        return INVALID_NS
