"""What envprof.pth does, for interpreters that read envprof.start instead (PEP 829).

A .start file can only name a callable, so the test of the variable has to live in a module. This one stands
outside the package, which stays unimported while the variable is unset.
"""

import os


def start() -> None:
    if os.environ.get("PROF_OPTIONS"):
        __import__("envprof")
