"""What events say of input shapes and of collectives. Each distinct value is worked out once."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from typing import Any

import msgspec

from envprof.tracefile.events import DetailedEvent
from envprof.tracefile.inputs import Written, dtype_of, element_bytes
from envprof.tracefile.model import MISSING, Payload

_SEPARATOR = b"\0"  # which JSON cannot hold
ISSUE = "c10d::"
PARAMETERS = "record_param_comms"
BACKEND_RANGE = re.compile(r"(?:gloo|nccl|xccl|hccl|mpi|ucc):(?!:)")


def is_about_collective(name: str) -> bool:
    return name.startswith(ISSUE) or name == PARAMETERS or bool(BACKEND_RANGE.match(name))


class Arguments:
    """Numbers each distinct list of arguments."""

    def __init__(self) -> None:
        self._numbers: defaultdict[bytes, int] = defaultdict(itertools.count().__next__)

    def of(self, events: list[DetailedEvent]) -> list[int]:
        numbers, join = self._numbers, _SEPARATOR.join
        return [
            numbers[join((dims, args.types, args.values, args.strides))]
            if (dims := (args := event.args).dims or args.dims_2021)
            else MISSING
            for event in events
        ]

    def all(self) -> list[Written]:
        return [Written(*joined.split(_SEPARATOR, 3)) for joined in self._numbers]

    def shapes(self) -> tuple[list[int], list[str]]:
        """For each list of arguments the number of its shapes, and the shapes as text."""
        numbers: defaultdict[bytes, int] = defaultdict(itertools.count().__next__)
        dims = (joined.partition(_SEPARATOR)[0] for joined in self._numbers)
        return [numbers[each] for each in dims], list(map(_shapes_text, numbers))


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
    sizes = [element_bytes(dtype_of(name)) for name in types]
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
