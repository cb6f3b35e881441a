"""What events say of input shapes and of collectives. Each distinct value is worked out once."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from typing import Any

import msgspec

from envprof.tracefile.events import DetailedEvent
from envprof.tracefile.model import MISSING, Payload

ISSUE = "c10d::"
PARAMETERS = "record_param_comms"
BACKEND_RANGE = re.compile(r"(?:gloo|nccl|xccl|hccl|mpi|ucc):(?!:)")

# Under the names of c10's scalar types and of their C++ types.
_ELEMENT_BYTES = {
    size: frozenset(names.split(","))
    for size, names in {
        1: "bool,byte,char,signed char,unsigned char",
        2: "half,bfloat16,short,short int,uint16,short unsigned int,unsigned short",
        4: "float,int,uint32,unsigned int,complexhalf,complex<c10::half>",
        8: "double,long,long int,long long,uint64,long unsigned int,complexfloat,complex<float>",
        16: "complexdouble,complex<double>",
    }.items()
}


def is_about_collective(name: str) -> bool:
    return name.startswith(ISSUE) or name == PARAMETERS or bool(BACKEND_RANGE.match(name))


class Shapes:
    def __init__(self) -> None:
        self._numbers: defaultdict[bytes, int] = defaultdict(itertools.count().__next__)

    def of(self, events: list[DetailedEvent]) -> list[int]:
        numbers = self._numbers
        return [
            numbers[bytes(dims)] if (dims := e.args.dims or e.args.dims_2021) else MISSING for e in events
        ]

    def texts(self) -> list[str]:
        return list(map(_shapes_text, self._numbers))


class Payloads:
    def __init__(self) -> None:
        self._numbers: defaultdict[Payload, int] = defaultdict(itertools.count().__next__)

    def of(self, events: list[DetailedEvent]) -> list[int]:
        return [self._numbers[_payload(event)] for event in events]

    def all(self) -> list[Payload]:
        return list(self._numbers)


def _shapes_text(written: bytes) -> str:
    """As torch's tables write them, whatever the file's spacing."""
    return b"".join(written.split()).replace(b",", b", ").decode(errors="replace")


def _payload(event: DetailedEvent) -> Payload:
    args = event.args
    inputs = _value(args.dims, list[list[int] | None]) or []
    types = _value(args.types, list[str]) or []
    if args.elements != MISSING:
        inputs, types = [[args.elements]], [_value(args.dtype, str) or ""]
    sizes = [_element_bytes(name) for name in types]
    size_bytes = None
    if inputs and len(inputs) == len(sizes) and all(sizes):
        size_bytes = sum(math.prod(dims or ()) * size for dims, size in zip(inputs, sizes, strict=True))
    group = _value(args.group or args.group_2024, str | int)
    return Payload(
        size_bytes=size_bytes if size_bytes is not None and 0 <= size_bytes < 2**56 else None,
        group=None if group in (None, "") else str(group),
        group_size=args.group_size if args.group_size > 0 else None,
        shapes=_shapes_text(bytes(args.dims)),
    )


def _value(text: msgspec.Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def _element_bytes(name: str) -> int:
    name = name.lower().removeprefix("c10::")
    if name.startswith("float8"):
        return 1
    return next((size for size, names in _ELEMENT_BYTES.items() if name in names), 0)
