import pytest

from tests.tune.tuning import Tuner


@pytest.fixture
def tuner(tmp_path):
    return Tuner(tmp_path)
