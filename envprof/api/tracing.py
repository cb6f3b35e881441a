"""Whether dynamo is tracing, asked without importing torch."""

import sys


def traced() -> bool:
    """Whether dynamo is tracing the caller."""
    compiler = sys.modules.get("torch.compiler")
    try:
        return compiler is not None and compiler.is_dynamo_compiling()
    except AttributeError:  # another thread is still importing it
        return False
