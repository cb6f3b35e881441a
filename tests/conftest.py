import os

import pytest

from tests.jobs import Jobs


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    """Keeps the tests out of the user's index of runs, and the user's options out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")  # beside other tests, torch's threads would spin
        for name in [name for name in os.environ if name.startswith("PROF_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)
