"""Arguments that several commands share, and their checks."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from envprof.messages import InputError


def amount(scales: Mapping[str, float], examples: str) -> Callable[[str], float]:
    """Makes an argument type for a number with one of these units. A bare number would be ambiguous."""
    known = {unit.lower(): scale for unit, scale in scales.items()}

    def parse(text: str) -> float:
        found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(\S+)", text.strip(), re.ASCII)
        if not found or found[2].lower() not in known:
            raise argparse.ArgumentTypeError(
                f"got {text!r}; expected a number with its unit, such as {examples}"
            )
        return float(found[1]) * known[found[2].lower()]

    return parse


def check_output(output: Path | None, rows: int | None, inputs: Iterable[Path]) -> None:
    """Refuses an --output or --rows that would otherwise fail only after a long read."""
    if rows is not None and rows < -1:
        raise InputError(f"--rows is {rows}; expected a count, or -1 for all")
    if output is None:
        return
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    if output.is_file() and any(path.is_file() and path.samefile(output) for path in inputs):
        raise InputError(f"--output {output} is also an input; choose another name")
