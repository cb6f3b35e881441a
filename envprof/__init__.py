"""Profile an unmodified PyTorch job by setting one environment variable.

Importing this package arms the bootstrap and costs next to nothing: the API loads on first use.
"""

import sys as _sys

from envprof import bootstrap as _bootstrap
from envprof.version import __version__ as __version__

__all__ = ["Action", "Profiler", "load", "mark", "profile", "region", "schedule", "step"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envprof.api.annotations import mark, region, step
    from envprof.api.block import load, profile
    from envprof.schedule import Action, schedule
    from envprof.user_profiler import Profiler
else:
    _HOMES = {
        **dict.fromkeys(("mark", "region", "step"), "envprof.api.annotations"),
        **dict.fromkeys(("load", "profile"), "envprof.api.block"),
        **dict.fromkeys(("Action", "schedule"), "envprof.schedule"),
        "Profiler": "envprof.user_profiler",
        "load_ipython_extension": "envprof.api.notebook",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'envprof' has no attribute {name!r}")
        with _bootstrap.Isolated():
            found = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
        return found

    def __dir__():
        return [*__all__, "__version__"]

    class _Package(type(_sys)):
        def __setattr__(self, name, value):
            # Importing the submodule `schedule` would put it in the place of the function.
            if name != "schedule" or not isinstance(value, type(_sys)):
                super().__setattr__(name, value)

    _sys.modules[__name__].__class__ = _Package

_bootstrap.arm()
