"""Turns text or keyword arguments into checked options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from envprof.messages import InputError, Message, warn
from envprof.options import keys, rules
from envprof.options.excerpt import excerpt
from envprof.options.model import Options
from envprof.options.text import ON_WORDS, read_values
from envprof.options.values import DEVICE_ALIASES, is_boolean_true

DetectDevice = Callable[[str], str]


@dataclass(frozen=True)
class Resolved:
    options: Options
    messages: list[Message]


def resolve(text: str, detect_device: DetectDevice | None = None, *, device: str | None = None) -> Resolved:
    """Never raises. A value that cannot be used falls back to its default, with a message.

    `detect_device` maps the device asked for to the one to use, and is called only when `start` is true.
    Without it, the machine is assumed to have `device`. Without both, it has the device that is asked for.
    """
    try:
        values = read_values(text)
    except InputError as error:
        off = _resolve_values({"start": False}, None, device).options
        return Resolved(off, [Message("options-unreadable", f"profiling is off: PROF_OPTIONS: {error}")])
    return _resolve_values(values, detect_device, device)


def from_keywords(values: Mapping[str, object], detect_device: DetectDevice | None = None) -> Options:
    """The options of `envprof.profile(**values)`. `start` is implied, and a bad value raises InputError."""
    resolved = _resolve_values({"start": True, **values}, detect_device, None)
    for message in resolved.messages:
        if message.id != "profiler-deprecated":
            raise keys.refusal(message)
        warn(message)
    return resolved.options


def strict(environ: Mapping[str, str]) -> bool:
    """Whether PROF_STRICT makes a message about the options fatal."""
    return environ.get("PROF_STRICT", "").strip(" \t\r\n'\"").lower() in ON_WORDS


def _resolve_values(
    values: Mapping[str, object], detect_device: DetectDevice | None, device: str | None
) -> Resolved:
    messages: list[Message] = []
    known = keys.known_values(values, messages)
    if "start" not in known:
        messages.append(
            Message("start-missing", 'profiling is off: the options lack start; add "start":true')
        )
    if is_boolean_true(known.get("profiler")):
        messages.append(Message("profiler-deprecated", "profiler true is deprecated; write profiler simple"))
    options = keys.validate(known, messages)
    if detect_device is None or not options.start:
        device = _assumed_device(options.device, device)
    else:
        try:
            device = detect_device(options.device)
        except Exception as error:
            device = "cpu"
            text = f"cannot detect the device ({excerpt(repr(error))}); using cpu"
            messages.append(Message("device-unknown", text))
    # With profiling off the device was not detected, so messages about it are dropped.
    options = rules.apply_device(options, known, device, messages if options.start else [])
    return Resolved(rules.apply_windows(options, messages), messages)


def _assumed_device(requested: str, present: str | None) -> str:
    if present is None:
        return "cpu" if requested == "auto" else requested
    present = DEVICE_ALIASES.get(present, present)
    return present if requested in ("auto", present) else "cpu"
