"""An `output_path` that is a URL, and the credentials that it may hold."""

from __future__ import annotations

import re
import urllib.parse

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:_-]+)://(.*)", re.DOTALL)
# In these protocols, the part before the @ names a container and not a user.
_AZURE = ("abfs", "abfss", "az", "wasb", "wasbs")


def protocol(text: str) -> str | None:
    """None for a plain path."""
    return match[1] if (match := _URL.fullmatch(text)) else None


def public(text: str) -> str:
    """`text` as it may be stored and shown: a URL loses its user, password and query."""
    return _split(text)[0]


def public_within(text: str) -> str:
    """`text`, such as options that a message quotes, with each URL in it made public."""
    return re.sub(r"""[A-Za-z][A-Za-z0-9]{1,15}://[^\s'"]+""", lambda match: public(match[0]), text)


def scrubbed(text: str, url: str) -> str:
    """`text`, such as a driver's error, without the credentials in `url`."""
    user, query = _split(url)[1:]
    values = [pair.partition("=")[2] for pair in query.split("&")]
    secrets = {user, query, *user.split(":", 1), *re.split("[:/@]", user), *values}
    spellings = {spell(s) for s in secrets for spell in (str, urllib.parse.quote, urllib.parse.unquote)}
    for secret in sorted(spellings, key=len, reverse=True):
        if len(secret) > 2:
            text = text.replace(secret, "***")
    return text


def _split(text: str) -> tuple[str, str, str]:
    """The public part, the user with the password, and the query."""
    if not (match := _URL.fullmatch(text)) or match[1] == "file":
        return text, "", ""
    scheme, rest = match.groups()
    authority = rest.partition("/")[0]
    # A pasted password can hold any character, even a slash; a port is a number.
    has_password = "@" in rest and re.match(r"[^/@]*:(?![0-9]+(/|$))", rest)
    user = ""
    if has_password:
        user, _, rest = rest.rpartition("@")
    elif "@" in authority and scheme not in _AZURE:
        user, _, rest = rest.partition("@")
    rest, _, query = rest.partition("?")
    return f"{scheme}://{rest}", user, query
