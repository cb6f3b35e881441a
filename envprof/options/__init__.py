"""Parses PROF_OPTIONS into values, validates them with a pydantic model, and applies each device's rules."""

from envprof.options.model import Options
from envprof.options.resolver import Resolved, from_keywords, resolve, strict

__all__ = ["Options", "Resolved", "from_keywords", "resolve", "strict"]
