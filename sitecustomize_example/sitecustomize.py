"""Starts envprof where .pth files are not read. Put this folder first on PYTHONPATH:

    PYTHONPATH=/path/to/this/folder PROF_OPTIONS=1 python train.py

Python imports only the first sitecustomize that it finds, so this one goes on to run the one it hides.
"""

import os
import sys


def _start_envprof():
    if not os.environ.get("PROF_OPTIONS"):
        return
    try:
        # Importing it is all it takes: it waits for the job's own `import torch`.
        import envprof  # noqa: F401
    except Exception as error:
        if sys.stderr is not None:
            sys.stderr.write(
                f"envprof: profiling is off: {sys.executable} cannot import envprof ({error!r}); "
                "install it for this interpreter or add its folder to PYTHONPATH [envprof-missing]\n"
            )


def _run_hidden_sitecustomize():
    from importlib.machinery import PathFinder

    here = os.path.realpath(os.path.dirname(__file__))
    folders = [os.path.realpath(entry) for entry in sys.path]
    if here not in folders:
        return
    # Only folders after this one, each once, so that copies of this file cannot run each other in a circle.
    passed = folders[: folders.index(here) + 1]
    later = [entry for entry in sys.path if os.path.realpath(entry) not in passed]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec is None or spec.loader is None:
        return
    from importlib.util import module_from_spec

    # The job's own `import sitecustomize` gets what it would have got without this file.
    module = sys.modules["sitecustomize"] = module_from_spec(spec)
    spec.loader.exec_module(module)


_start_envprof()
_run_hidden_sitecustomize()
