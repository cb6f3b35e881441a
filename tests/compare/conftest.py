import pytest

from envprof import cli
from tests.compare.simulated import Simulator


@pytest.fixture
def simulate(tmp_path):
    return Simulator(tmp_path).run


@pytest.fixture
def command(capfd):
    """Runs `envprof ARGUMENTS` in this process, and returns its status, stdout and stderr."""

    def run(*arguments):
        status = cli.main(list(map(str, arguments)))
        return (status, *capfd.readouterr())

    return run
