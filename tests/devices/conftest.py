import pytest

from tests.devices import stand_in_gpu


@pytest.fixture(scope="session")
def gpu_env(tmp_path_factory):
    """The variables with which a job's torch has the stand-in that runs in real time."""
    return stand_in_gpu.install(tmp_path_factory.mktemp("gpu"))
