"""Checks values key by key, so that a mistake in one key does not affect the others."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from pydantic import ValidationError

from envprof.messages import InputError, Message
from envprof.options.excerpt import excerpt, show
from envprof.options.model import ALIASES, FIELDS, Options, default, expected
from envprof.schedule import Cycles

_MAX_UNKNOWN_KEYS = 10
# Messages describe these defaults in words.
_DEFAULT_TEXTS = {"schedule": "the default schedule", "run_id": "an automatic name", "start": "false (off)"}


def canonical(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return ALIASES.get(name, name)


def flatten(values: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yields the keys as typed. The members of the schedule become keys such as `schedule.active`."""
    for key, value in values.items():
        members = asdict(value) if isinstance(value, Cycles) else value
        if canonical(key) == "schedule" and isinstance(members, Mapping):
            yield from ((f"schedule.{name}", member) for name, member in members.items())
        else:
            yield key, value


def known_values(values: Mapping[str, object], messages: list[Message]) -> dict[str, object]:
    """The values of known keys, under their canonical names."""
    known: dict[str, object] = {}
    unknown = []
    repeated = {}
    for typed, value in flatten(values):
        key = canonical(typed)
        if key not in FIELDS:
            unknown.append(typed)
            continue
        if key in known and known[key] != value:
            repeated[key] = value
        known[key] = value
    messages += [_unknown_key(typed) for typed in unknown[:_MAX_UNKNOWN_KEYS]]
    if more := unknown[_MAX_UNKNOWN_KEYS:]:
        messages.append(Message("option-unknown", f"{len(more)} more unknown options are ignored"))
    messages += [
        Message("option-repeated", f"{key} is given in two spellings; using the last, {show(value)}")
        for key, value in repeated.items()
    ]
    return known


def validate(known: dict[str, object], messages: list[Message]) -> Options:
    """Builds the model from the good values, and removes the bad ones from `known`."""
    # `flatten` has split up any schedule that is an object, so one that is still here is wrong.
    if (schedule := known.pop("schedule", None)) is not None:
        messages.append(_bad_value("schedule", schedule))
    try:
        return Options.model_validate(_nest(known))
    except ValidationError as error:
        locations = [problem["loc"] for problem in error.errors()]
    for key in dict.fromkeys(f"schedule.{at[1]}" if at[0] == "schedule" else str(at[0]) for at in locations):
        messages.append(_bad_value(key, known.pop(key)))
    return Options.model_validate(_nest(known))


def refusal(message: Message) -> InputError:
    """Turns `message` into an error, and drops the words that promise a fallback."""
    problem = message.text.rpartition("; using ")[0] or message.text
    return InputError(problem.replace(" is ignored;", ";").replace(" is ignored ", " has no effect "))


def _nest(known: Mapping[str, object]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in known.items():
        parent, _, name = key.rpartition(".")
        (nested.setdefault(parent, {}) if parent else nested)[name] = value
    return nested


def _bad_value(key: str, value: object) -> Message:
    used = _DEFAULT_TEXTS.get(key) or show(default(key))
    return Message("option-invalid", f"{key} is {show(value)}, expected {expected(key)}; using {used}")


def _unknown_key(typed: str) -> Message:
    # Compare only the part after the last dot, so that `active` suggests `schedule.active`.
    by_name = {key.rpartition(".")[2]: key for key in FIELDS} | ALIASES
    name = canonical(typed).rpartition(".")[2][:64]
    nearest = by_name[difflib.get_close_matches(name, by_name, n=1, cutoff=0)[0]]
    return Message(
        "option-unknown", f"unknown option {excerpt(typed)} is ignored; the nearest known one is {nearest}"
    )
