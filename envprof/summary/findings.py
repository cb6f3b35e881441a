"""Findings: why the job is slow."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Severity = Literal["info", "warning", "critical"]
FigureUnit = Literal["us", "bytes", "share", "count"]
Trend = Literal["flat", "growing", "changing"]


class Location(Struct, kw_only=True, frozen=True):
    file: str
    line: int
    function: str


class Figure(Struct, frozen=True):
    """One number that a finding rests on."""

    label: str
    value: float
    unit: FigureUnit


class Fix(Struct, kw_only=True, frozen=True):
    id: str
    change: str  # code or a setting that can be pasted
    changes_results: bool


class Finding(Struct, kw_only=True):
    id: str
    severity: Severity
    message: str
    advice: str
    share: float | None = None
    rank: int | None = None
    location: Location | None = None
    chain: list[Location] = []  # the user's calls that lead to `location`, outermost first, itself last
    evidence: list[Figure] = []
    steps: list[int] = []  # the steps that it is about, such as stalls; the longest, if there are many
    subject: str | None = None  # tells apart findings with one id at one line, such as by their operator
    speedup: float | None = None  # the predicted factor for the loop
    fix: Fix | None = None
    other_ranks: list[int] = []  # ranks with the same finding at the same line


class Checkup(Struct, kw_only=True):
    """What the rules could tell about a process, beyond its findings."""

    enough_steps: bool  # false: having no findings does not mean that the job is healthy
    memory_trend: Trend | None = None
    device_idle_share: float | None = None  # of the ordinary steps, at most
