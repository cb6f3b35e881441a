"""PROF_OPTIONS: text -> values -> pydantic model -> per-device rules."""

from envprof.options.model import Options, ScheduleOptions
from envprof.options.resolver import Resolved, from_keywords, resolve, strict

__all__ = ["Options", "Resolved", "ScheduleOptions", "from_keywords", "resolve", "strict"]
