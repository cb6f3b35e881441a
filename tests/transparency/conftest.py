import re
import sys

import pytest

# Freed memory is overwritten, so that using it crashes at once.
PERTURB = {"MALLOC_PERTURB_": "165"}
_OURS = re.compile(r"^envprof: .* \[[a-z-]+\]\n|^envprof: (?:.*\n)+?saved   .*\n", re.MULTILINE)
_LOG_STAMP = re.compile(r"^W\d{4} [\d:.]+ \d+", re.MULTILINE)  # the time and process id in torch's log
# Before Python 3.11 a wrapper cannot take itself out of a traceback.
_WRAPPER_FRAME = re.compile(r'^  File ".*wrappers_like_importlib_bootstrap.py".*\n.*\n', re.MULTILINE)


def _jobs_own(stderr):
    stderr = _OURS.sub("", stderr)
    return stderr if sys.version_info >= (3, 11) else _WRAPPER_FRAME.sub("", stderr)


@pytest.fixture
def both(jobs):
    """Runs a script without and with envprof, checks that the job saw no difference, returns the second."""

    def run(*sources, options=None, status=0, env=None, **arguments):
        arguments |= {"status": status, "env": {**PERTURB, **(env or {})}}
        plain = jobs.run(*sources, options=False, **arguments)
        profiled = jobs.run(*sources, options=options, **arguments)
        assert profiled.stdout == plain.stdout
        assert _LOG_STAMP.sub("W", _jobs_own(profiled.stderr)) == _LOG_STAMP.sub("W", plain.stderr)
        return profiled

    return run
