import os
from pathlib import Path

import pytest

from tests.jobs import Jobs


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("longer.txt").read_text().splitlines()
    parts = [line for line in lines if line and not line.startswith("#")]
    for item in items:
        if any(part in item.nodeid for part in parts):
            item.add_marker("longer")


@pytest.fixture(autouse=True, scope="session")
def _private_home(tmp_path_factory):
    """Keeps the tests out of the user's index of runs, and the user's options out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OMP_NUM_THREADS", "1")  # beside other tests, torch's threads would spin
        for name in [name for name in os.environ if name.startswith("PROF_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)
