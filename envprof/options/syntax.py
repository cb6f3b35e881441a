"""One forgiving grammar for every spelling of the options.

It is JSON plus what users and launchers really pass: `<>` for braces, any kind of quote or none, Python's
constants, trailing commas, comment lines, and `key=value` pairs with no brackets at all. No JSON5 or YAML
library reads that mix, and rewriting the text first would corrupt the strings inside it.
"""

from __future__ import annotations

import json
import re
from typing import NoReturn

from envprof import urls
from envprof.messages import InputError
from envprof.options.excerpt import excerpt

MAX_DEPTH = 16

_DOUBLE = '"\u201c\u201d\u201e'
_SINGLE = "'\u2018\u2019\u201a"
QUOTES = _DOUBLE + _SINGLE

_CLOSERS = {"{": "}", "<": ">", "[": "]", "(": ")"}
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}

_SPACE = re.compile(r"(?:[\s\u200b\ufeff]|(?<!\S)(?:#|//)[^\r\n]*)*")
_KEY = re.compile(r"[\w.-]+")
_FIRST_PAIR = re.compile(rf"[{QUOTES}]?[\w.-]+[{QUOTES}]?\s*[:=]")
_NO_VALUE = re.compile(r"[ \t]*(?:[\r\n,;]|$)|[ \t]+[\w.-]+=")
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[\"\\/bfnrt']")
# A straight quote is closed only by the same character. A curly quote is closed by any quote of its family.
_STRINGS = {
    opener: re.compile(rf"((?:[^\\{closers}]|\\.)*)[{closers}]", re.DOTALL)
    for family in (_DOUBLE, _SINGLE)
    for opener in family
    for closers in [opener if opener.isascii() else family]
}
# These match an unquoted value. A comma before a digit belongs to the value, as in ranks=0,8.
_BARE_IN_PAIRS = re.compile(r"(?:[^\s,;]|,(?=[0-9]))+")
# In a list of names, so does a comma before a word that is not a key, as in export=wandb,mlflow.
_NAMES_IN_PAIRS = re.compile(r"(?:[^\s,;]|,(?=\w+(?![\w.-]|\s*[:=])))+")
_BARE_IN_OBJECT = re.compile(rf"(?:(?!\s(?:#|//))[^,}}>\r\n{_DOUBLE}]|,(?=[0-9]))+")
_BARE_IN_LIST = re.compile(r"[^,\])}>\r\n]+")


def parse(text: str) -> object:
    """Raises InputError, which says where the text broke."""
    return _Parser(text).document()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def document(self) -> object:
        first = self.peek()
        if first not in _CLOSERS:
            return self.pairs() if _FIRST_PAIR.match(self.text, self.position) else self.text
        value = self.value(_BARE_IN_OBJECT, depth=0)
        if self.peek():
            self.fail("the end of the text")
        return value

    def pairs(self) -> dict[str, object]:
        values: dict[str, object] = {}
        while self.peek():
            key = self.key()
            # An unset shell variable leaves `key=`, which must not swallow the next pair.
            empty = _NO_VALUE.match(self.text, self.position)
            bare = _NAMES_IN_PAIRS if key.lower() == "export" else _BARE_IN_PAIRS
            values[key] = "" if empty else self.value(bare, depth=1)
            self.accept(",;")
        return values

    def value(self, bare: re.Pattern[str], depth: int) -> object:
        first = self.peek()
        if first in _CLOSERS:
            return self.container(depth + 1)
        if first in _STRINGS:
            return self.string()
        return constant(self.take(bare, "a value")[0].strip())

    def container(self, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise InputError(f"the text is nested more than {MAX_DEPTH} deep")
        closer = _CLOSERS[self.peek()]
        self.position += 1
        is_object = closer in "}>"
        members: dict[str, object] = {}
        items: list[object] = []
        while not self.accept(closer):
            if is_object:
                key = self.key()
                members[key] = self.value(_BARE_IN_OBJECT, depth)
            else:
                items.append(self.value(_BARE_IN_LIST, depth))
            if not self.accept(",") and self.peek() != closer:
                self.fail(f"',' or '{closer}'")
        return members if is_object else items

    def key(self) -> str:
        key = self.string() if self.peek() in _STRINGS else self.take(_KEY, "a key")[0]
        if not self.accept(":="):
            self.fail(f"':' or '=' after {excerpt(key)}")
        return key

    def string(self) -> str:
        pattern = _STRINGS[self.peek()]
        self.position += 1
        return _ESCAPE.sub(_unescape, self.take(pattern, "a closing quote for the string")[1])

    def peek(self) -> str:
        """The next character that is neither space nor comment; empty at the end."""
        self.take(_SPACE, "")
        return self.text[self.position : self.position + 1]

    def accept(self, characters: str) -> bool:
        found = self.peek()
        if not found or found not in characters:
            return False
        self.position += 1
        return True

    def take(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if match is None:
            self.fail(expected)
        self.position = match.end()
        return match

    def fail(self, expected: str) -> NoReturn:
        before, rest = self.text[: self.position], self.text[self.position :]
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        where = f"line {line}, column {column}" if "\n" in self.text else f"column {column}"
        if rest:
            # Text with credentials is not quoted, because they could not be recognised in a part of a URL.
            near = f", near {excerpt(rest[:20])}" if urls.public_within(self.text) == self.text else ""
            raise InputError(f"expected {expected} at {where}{near}")
        problem = f"expected {expected} at {where}, where the text ends"
        if "," not in self.text and self.text[0] in _CLOSERS:
            problem += " (Slurm's --export cuts a value at its first comma: use key=value pairs with spaces)"
        raise InputError(problem)


def constant(word: str) -> object:
    """The boolean, null or number that an unquoted word spells, or else the word."""
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    if match := _NUMBER.fullmatch(word):
        number = float(word) if match[1] else int(word)
        # run_id=007 and run_id=1.10 stay as typed; a numeric option converts such text itself.
        if str(number) == word:
            return number
    return word


def _unescape(match: re.Match[str]) -> str:
    return "'" if match[0] == "\\'" else str(json.loads(f'"{match[0]}"'))
