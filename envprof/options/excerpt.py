"""Shortens the user's text and values, and makes them safe to quote in a message."""

from __future__ import annotations

import json
import reprlib

from envprof import urls
from envprof.messages import printable

MAX_CHARS = 60
_MAX_SEARCHED_CHARS = 4096


def excerpt(text: str) -> str:
    shown = printable(urls.public_within(text[:_MAX_SEARCHED_CHARS])[: MAX_CHARS + 1])
    return shown if len(shown) <= MAX_CHARS else shown[:MAX_CHARS] + "..."


def show(value: object) -> str:
    """`value` as the user would write it in JSON."""
    try:
        return excerpt(json.dumps(value, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError):
        # Keyword arguments can be any object.
        return excerpt(reprlib.repr(value))
