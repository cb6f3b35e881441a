"""Numbers as people read them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

UNKNOWN = "-"


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    """Formats `value` to three digits, in the largest of `units` that it reaches."""
    size, unit = next((found for found in units if abs(value) >= found[0] * 0.9995), units[-1])
    scaled = value / size
    digits = 0 if abs(scaled) >= 99.95 or scaled == 0 else 1 if abs(scaled) >= 9.995 else 2
    return f"{scaled:.{digits}f} {unit}".rstrip()


def duration(us: float | None) -> str:
    units = ((3.6e9, "h"), (6e7, "min"), (1e6, "s"), (1e3, "ms"), (1, "us"))
    return UNKNOWN if us is None else _scaled(us, units)


def size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return UNKNOWN
    units = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    return _scaled(size_bytes, units) if abs(size_bytes) >= 1000 else f"{size_bytes:.0f} B"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    units = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
    return _scaled(value, units) if abs(value) >= 1000 else f"{value:.0f}"


def rate(value: float) -> str:
    """Formats a rate to at least three digits, without a prefix such as k or M."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def spans(numbers: Sequence[int], most: int = 6) -> str:
    """Formats sorted numbers as `2-4, 7`."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    parts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(parts if len(parts) <= most else [*parts[: most - 1], "...", parts[-1]])


def numbered(noun: str, numbers: Sequence[int], most: int = 6) -> str:
    """Names sorted numbers, as in `step 3` or `steps 2-4, 7`."""
    return f"{noun}s {spans(numbers, most)}" if len(numbers) > 1 else f"{noun} {spans(numbers, most)}"
