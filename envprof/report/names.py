"""Shortens names without making different ones alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def shortened(names: Iterable[str], most_chars: int) -> dict[str, str]:
    """Maps each name to a short form. Names that would look the same stay longer, so that they differ."""
    short = {name: _without_middle(name, most_chars) for name in names}
    while len(uses := Counter(short.values())) < len(short):
        most_chars *= 2
        short |= {name: _without_middle(name, most_chars) for name, text in short.items() if uses[text] > 1}
    return short


def _without_middle(name: str, most_chars: int) -> str:
    """Related operators and kernels mostly differ at their ends."""
    tail = most_chars // 3
    return name if len(name) <= most_chars else f"{name[: most_chars - tail - 3]}...{name[-tail:]}"
