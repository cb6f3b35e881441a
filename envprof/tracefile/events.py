"""What the events of each profiler version and device mean, and which of their fields are read."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from envprof.tracefile import own
from envprof.tracefile.model import DEVICE_KINDS, MISSING, Kind

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Args(Struct, frozen=True, gc=False):
    external_id: _Int64 = field(default=MISSING, name="External id")
    external_id_2021: _Int64 = field(default=MISSING, name="external id")
    correlation: _Int64 = MISSING
    device: _Int64 = MISSING
    # ROCm's runtime calls give the stream as a pointer in a string.
    stream: _Int64 | str = MISSING
    bytes: _Int64 = MISSING
    size: _Int64 = MISSING
    sequence: _Int64 = field(default=MISSING, name="Sequence number")


class DetailedArgs(Args, frozen=True, gc=False):
    flops: _Int64 = MISSING
    dims: Raw = field(default=Raw(), name="Input Dims")
    dims_2021: Raw = field(default=Raw(), name="Input dims")
    types: Raw = field(default=Raw(), name="Input type")
    values: Raw = field(default=Raw(), name="Concrete Inputs")
    strides: Raw = field(default=Raw(), name="Input Strides")
    # Allocations.
    change: _Int64 = field(default=0, name="Bytes")
    address: _Int64 = field(default=MISSING, name="Addr")
    in_use: _Int64 = field(default=MISSING, name="Total Allocated")
    device_type: _Int64 = field(default=0, name="Device Type")
    device_id: _Int64 = field(default=MISSING, name="Device Id")
    # Collectives.
    elements: _Int64 = field(default=MISSING, name="In msg nelems")
    dtype: Raw = Raw()
    group: Raw = field(default=Raw(), name="Process Group Name")
    group_2024: Raw = field(default=Raw(), name="Process Group ID")
    group_size: _Int64 = field(default=MISSING, name="Group size")


class Event(Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    # As written: a float cannot hold microseconds since 1970 with three decimals.
    ts: Raw = Raw(b"null")
    dur: float = float("nan")
    args: Args = Args()


class DetailedEvent(Event, gc=False):
    """Every field costs time on every event, so a trace is read as these only once it needs them."""

    args: DetailedArgs = DetailedArgs()


def _first_known(best: list[int], others: Callable[[], list[int]]) -> list[int]:
    if MISSING not in best:
        return best
    return [other if value == MISSING else value for value, other in zip(best, others(), strict=True)]


def _external_ids(events: list[Event]) -> list[int]:
    return _first_known(
        [e.args.external_id for e in events], lambda: [e.args.external_id_2021 for e in events]
    )


def _sizes_bytes(events: list[Event]) -> list[int]:
    return _first_known([e.args.bytes for e in events], lambda: [e.args.size for e in events])


def _streams(events: list[Event]) -> list[int]:
    return [MISSING if isinstance(e.args.stream, str) else e.args.stream for e in events]


# Comprehensions rather than attribute names: attrgetter is slower, and these run on every event.
ARG_COLUMNS: dict[str, tuple[Callable[[list[Event]], list[int]], tuple[Kind, ...]]] = {
    "external_id": (_external_ids, (Kind.OPERATOR, Kind.RANGE, Kind.RUNTIME, *DEVICE_KINDS)),
    "correlation": (lambda events: [e.args.correlation for e in events], (Kind.RUNTIME, *DEVICE_KINDS)),
    "device": (lambda events: [e.args.device for e in events], DEVICE_KINDS),
    "stream": (_streams, DEVICE_KINDS),
    "bytes": (_sizes_bytes, (Kind.COPY, Kind.FILL, Kind.HOST_MEMORY)),
    "sequence": (lambda events: [e.args.sequence for e in events], (Kind.OPERATOR,)),
}
"""Each optional column: how to read it from events, and the kinds of event that it is read for."""
DETAILED_COLUMNS: dict[str, tuple[Callable[[list[DetailedEvent]], list[int]], tuple[Kind, ...]]] = {
    "flops": (lambda events: [e.args.flops for e in events], (Kind.OPERATOR, Kind.RANGE)),
    # Signed, and never unknown: MISSING here is the release of one byte.
    "change": (lambda events: [e.args.change for e in events], (Kind.ALLOCATION,)),
    "address": (lambda events: [e.args.address for e in events], (Kind.ALLOCATION,)),
    "in_use": (lambda events: [e.args.in_use for e in events], (Kind.ALLOCATION,)),
    "device_type": (lambda events: [e.args.device_type for e in events], (Kind.ALLOCATION,)),
    "device_id": (lambda events: [e.args.device_id for e in events], (Kind.ALLOCATION,)),
}

_KINDS = {
    "": Kind.OPERATOR,  # the legacy profiler writes no categories
    "cpu_op": Kind.OPERATOR,
    "operator": Kind.OPERATOR,
    "user_annotation": Kind.RANGE,
    "python_function": Kind.PYTHON,
    "runtime": Kind.RUNTIME,
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY,
    "memcpy": Kind.COPY,
    "gpu_memset": Kind.FILL,
    "memset": Kind.FILL,
    own.FRAMEWORK: Kind.FRAMEWORK,
    own.GROUP: Kind.GROUP_NOTE,
}
_MTIA_KINDS = {"dma_request": Kind.COPY, "event_record": Kind.OTHER, "event_wait": Kind.OTHER}
_STEP = re.compile(r"ProfilerStep#[0-9]{1,18}")

decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
decode_detailed_events = msgspec.json.Decoder(list[DetailedEvent], strict=False).decode


def classify(category: str, name: str, pid: int | str) -> Kind:
    category = category.lower()
    if name == "[memory]" and category != "user_annotation":
        return Kind.ALLOCATION
    if (category, name) == (own.FRAMEWORK, own.HOST_MEMORY):
        return Kind.HOST_MEMORY
    if category == "mtia_ccp_events":
        return _MTIA_KINDS.get(name, Kind.KERNEL)
    if pid == "CUDA functions" or (category, name) == ("mtia_runtime", "synchronize"):
        return Kind.OTHER  # the device's copy of a host event
    if category.endswith(("_runtime", "_driver")):
        return Kind.RUNTIME
    kind = _KINDS.get(category, Kind.OTHER)
    return Kind.STEP if kind in (Kind.OPERATOR, Kind.RANGE) and _STEP.fullmatch(name) else kind


def without_misfits(event: dict[str, Any]) -> dict[str, Any]:
    """`event` less the fields whose type is not the usual one, as in a user's own "flops": "many"."""
    if _fits(event):
        return event
    if isinstance(args := event.get("args"), dict):
        known = (key for key in DetailedArgs.__struct_encode_fields__ if key in args)
        event["args"] = {key: args[key] for key in known if _fits({"args": {key: args[key]}})}
    return {key: event[key] for key in Event.__struct_fields__ if key in event and _fits({key: event[key]})}


def _fits(event: dict[str, Any]) -> bool:
    try:
        decode_detailed_events(msgspec.json.encode([event]))
    except msgspec.DecodeError:
        return False
    return True
