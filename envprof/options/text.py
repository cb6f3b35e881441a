"""Turns the variable's text into plain values. It undoes extra quoting and reads `@path` files."""

from __future__ import annotations

import json
import os
import re

from envprof.messages import InputError
from envprof.options.excerpt import excerpt, show
from envprof.options.syntax import QUOTES, parse

MAX_BYTES = 64 * 1024
ON_WORDS = ("1", "true", "on", "yes")

_OFF_WORDS = ("", "0", "false", "off", "no")
_MAX_WRAPPINGS = 8
_QUOTED_FIRST_KEY = re.compile(rf"[{QUOTES}][\w.-]+[{QUOTES}]\s*[:=]")
_ESCAPED_FIRST_QUOTE = re.compile(r"""(?:[{<](?:\s|\\[nrt])*)?\\+["']""")
_DOUBLED_FIRST_KEY = re.compile(r'[{<]\s*""\w')
_CODE_FENCE = re.compile(r"```\w*\r?\n(.*)```", re.DOTALL)
_ESCAPE = re.compile(r"""\\(["'\\nrt])""")
_UNESCAPED = {"n": "\n", "r": "\r", "t": "\t"}


def read_values(text: str) -> dict[str, object]:
    """The keys and values in `text`, not yet validated. Raises InputError if it cannot be parsed."""
    if len(text.encode("utf-8", "replace")) > MAX_BYTES:
        raise InputError("the text is over 64 KiB")
    text = _unwrap(text)
    if not text.startswith("@"):
        return _values(text)
    path = _unwrap(text[1:])
    try:
        return _values(_read_file(path))
    except InputError as error:
        shown = path if len(path) <= 55 else "..." + path[-52:]  # the end of a long path says the most
        raise InputError(f"file {excerpt(shown)}: {error}") from None


def _values(text: str) -> dict[str, object]:
    if text.lower() in ON_WORDS + _OFF_WORDS:
        return {"start": text.lower() in ON_WORDS}
    value = parse(text)
    if not isinstance(value, dict):
        raise InputError(f"expected an object, key=value pairs, a switch or @path, not {show(value)}")
    return value


def _unwrap(text: str) -> str:
    """Removes outer quotes that an env file kept, escapes applied once too often and a chat's code fence."""
    for _ in range(_MAX_WRAPPINGS):
        text = text.strip().removeprefix("\ufeff").strip()
        if len(text) > 1 and text[0] in QUOTES and text[-1] in QUOTES and not _QUOTED_FIRST_KEY.match(text):
            text = text[1:-1]
        elif _ESCAPED_FIRST_QUOTE.match(text):
            text = _ESCAPE.sub(lambda match: _UNESCAPED.get(match[1], match[1]), text)
        elif _DOUBLED_FIRST_KEY.match(text):
            text = text.replace('""', '"')
        elif fenced := _CODE_FENCE.fullmatch(text):
            text = fenced[1]
        else:
            break
    return text


def _read_file(path: str) -> str:
    try:
        path = os.path.expanduser(path)
        # Reading a pipe or a terminal could hang the job or eat its input.
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("not a regular file")
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(error.strerror or "cannot be read") from None
    except InputError:
        raise
    except ValueError:
        raise InputError("not a valid path") from None
    if len(data) > MAX_BYTES:
        raise InputError("the file is over 64 KiB")
    try:
        text = _unwrap(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start + 1} is not valid text; save the file as UTF-8") from None
    if not text:
        raise InputError("the file is empty")
    return text
