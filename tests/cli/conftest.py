import os
import subprocess
import sys

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs `python -m envprof ARGUMENTS` in an empty folder; keywords in capitals set variables."""

    def run(*arguments, python_flags=(), stdout=subprocess.PIPE, **variables):
        environ = {key: value for key, value in os.environ.items() if not key.startswith("PROF_")}
        return subprocess.run(
            [sys.executable, *python_flags, "-m", "envprof", *arguments],
            env={**environ, "XDG_STATE_HOME": str(tmp_path / "state"), **variables},
            cwd=tmp_path,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=120,
        )

    return run
