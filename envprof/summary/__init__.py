"""The summary model: what summary.json holds and every report shows. Unknown or omitted is None."""

from __future__ import annotations

import msgspec


def encode(summary: msgspec.Struct) -> bytes:
    """A summary, or a part of one, as indented JSON. NumPy's numbers become Python's."""
    return (
        msgspec.json.format(msgspec.json.encode(summary, enc_hook=lambda number: number.item()), indent=1)
        + b"\n"
    )
