"""A forgiving JSON parser for the few values that the strict one refuses.

Kineto pastes names and numbers into its output unescaped, so the faults are known ones. The libraries
that repair JSON guess at a whole document held in memory; this reads one event and says what it did.
"""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from msgspec import Raw

MAX_DEPTH = 200
_MAX_DAMAGED_STRING_BYTES = 1 << 16

_SPACE = re.compile(rb"\s*")
_KEY = re.compile(rb'"([^"\\]*(?:\\.[^"\\]*)*)"\s*:', re.DOTALL)
_STRING = re.compile(rb'"([^"\\]*(?:\\.[^"\\]*)*)"', re.DOTALL)
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?")
_WORD = re.compile(rb'[^\s,:\[\]{}"]+')
_NOT_FINITE = re.compile(rb"[+-]?(?:inf|infinity|nan(?:\(\w*\))?)", re.IGNORECASE)
_CONSTANTS = {b"true": True, b"false": False, b"null": None}
_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})|[\\"\x00-\x1f]')

# A quote closes a string only where the JSON around it can go on.
_CLOSERS = rb'(?:\s*[}\]])+\s*(?:\Z|,\s*(?:\Z|[{\[\]]|"[^"\n]*(?:\Z|"\s*(?::|\Z))))'
_END_IN_OBJECT = re.compile(rb'"(?:\s*,\s*"[^"\n]*"\s*:|\s*,?' + _CLOSERS + rb'|\s*}\s*{\s*"\w+"\s*:)')
_END_IN_ARRAY = re.compile(rb'"\s*(?:,\s*["\[{\d\-tfn]|\]\s*[,\]}])')
_AFTER_EVENT = re.compile(rb"\s*(?:,\s*{|\])")
_END_OF_NAME = re.compile(rb'"\s*,\s*"(?:pid|tid|ts|dur|cat|ph|args)"\s*:')


class Unreadable(Exception):
    """The text is no JSON value, even allowing for the known faults."""


class Incomplete(Unreadable):
    """The text ends inside the value."""


class TooDeep(Exception):
    pass


class Parser:
    """Reads one value from `text` at `position`. Numbers stay as written (`Raw`), so times stay exact."""

    def __init__(self, text: bytes, position: int = 0, *, trust_quotes: bool = False) -> None:
        self._trust_quotes = trust_quotes
        self.text = text
        self.position = position
        self.repairs: set[str] = set()

    def read_object(self, into: dict[str, Any], depth: int = 0) -> dict[str, Any]:
        """Fills `into` as it goes, so that the caller keeps the keys before a fault."""
        if self._peek() != b"{":
            raise Unreadable
        self.position += 1
        while (char := self._peek()) != b"}":
            if char == b",":
                self.position += 1
                continue
            match = _KEY.match(self.text, self.position)
            if match is None:
                cut = char == b'"' and self.text.find(b":", self.position) < 0
                raise Incomplete if cut else Unreadable
            self.position = match.end()
            key = self._decode(match[1])
            if self._peek() in b",}":
                self.repairs.add("a key with no value")
                into[key] = None
            else:
                is_name = depth == 0 and key == "name" and "pid" not in into
                into[key] = self._value(depth + 1, _END_IN_OBJECT, is_name)
            self._after_item(b"}")
        self.position += 1
        return into

    def _peek(self) -> bytes:
        space = _SPACE.match(self.text, self.position)
        assert space is not None
        self.position = space.end()
        if self.position >= len(self.text):
            raise Incomplete
        return self.text[self.position : self.position + 1]

    def _after_item(self, closer: bytes) -> None:
        char = self._peek()
        if char == b",":
            self.position += 1
            if self._peek() in (closer, b","):
                self.repairs.add("a stray comma")
        elif char != closer:
            raise Unreadable

    def _value(self, depth: int, string_end: re.Pattern[bytes], is_name: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise TooDeep
        char = self._peek()
        if char == b'"':
            return self._string(string_end, is_name)
        if char == b"{":
            return self.read_object({}, depth)
        if char != b"[":
            return self._word()
        self.position += 1
        items = []
        while self._peek() != b"]":
            items.append(self._value(depth + 1, _END_IN_ARRAY))
            self._after_item(b"]")
        self.position += 1
        return items

    def _word(self) -> Any:
        match = _WORD.match(self.text, self.position)
        if match is None:
            raise Unreadable
        self.position = match.end()
        word = match[0]
        if self.position == len(self.text):
            raise Incomplete
        if _NUMBER.fullmatch(word):
            return Raw(word)
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        if _NOT_FINITE.fullmatch(word):
            self.repairs.add("a bare inf or nan")
            return None
        self.repairs.add("a value without quotes")
        return self._decode(word)

    def _string(self, string_end: re.Pattern[bytes], is_name: bool) -> str:
        start = self.position + 1
        if self.text.find(b'"', start) < 0:
            raise Incomplete
        strict = _STRING.match(self.text, self.position)
        if strict and self._trust_quotes:
            self.position = strict.end()
            return self._decode(strict[1])
        end = string_end.match(self.text, strict.end() - 1) if strict else None
        if end is None:
            limit = start + _MAX_DAMAGED_STRING_BYTES
            # A name may itself look like JSON, so the event's next key is the surer sign of its end.
            end = _END_OF_NAME.search(self.text, start, limit) if is_name else None
            end = end or string_end.search(self.text, start, limit)
            if end is None:
                raise Incomplete if strict is None or limit >= len(self.text) else Unreadable
        self.position = end.start() + 1
        return self._decode(self.text[start : end.start()])

    def _decode(self, data: bytes) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            self.repairs.add("invalid UTF-8")
            text = data.decode(errors="replace")
        tokens = set(_ESCAPE.findall(text))
        if not tokens:
            return text
        for token in tokens:
            if len(token) == 1:
                what = {'"': "quote", "\\": "backslash"}.get(token, "control character")
                self.repairs.add(f"an unescaped {what}")
        if "\\" in tokens:
            # The writer escaped nothing, so the \t in C:\data\train is no tab.
            return text
        escaped = _ESCAPE.sub(lambda m: m[0] if len(m[0]) > 1 else json.dumps(m[0])[1:-1], text)
        value: str = json.loads(f'"{escaped}"')
        whole = without_surrogates(value)
        if whole != value:
            self.repairs.add("invalid UTF-8")
        return whole


def read_event(text: bytes, position: int) -> tuple[dict[str, Any], Parser]:
    """Guesses where strings end only if the event cannot be read as it stands."""
    parser = Parser(text, position, trust_quotes=True)
    with contextlib.suppress(Unreadable):
        event = parser.read_object({})
        if _AFTER_EVENT.match(text, parser.position):
            return event, parser
    parser = Parser(text, position)
    return parser.read_object({}), parser


def without_surrogates(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
