"""Trace files -> operators, devices and steps."""

from envprof.analysis.trace.foreign import foreign_process, foreign_summary
from envprof.analysis.trace.numbers import TraceNumbers, analyse

__all__ = ["TraceNumbers", "analyse", "foreign_process", "foreign_summary"]
