"""Every private name of torch, and every patch of torch or the interpreter."""

from envprof.capture.compat.names import missing

__all__ = ["missing"]
