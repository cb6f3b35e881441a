"""Parses PROF_OPTIONS into values, validates them with a pydantic model, and applies each device's rules."""

from envprof.options.model import Options, ScheduleOptions
from envprof.options.resolver import Resolved, from_keywords, resolve, strict

__all__ = ["Options", "Resolved", "ScheduleOptions", "from_keywords", "resolve", "strict"]
