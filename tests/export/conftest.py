import time

import pytest


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    """The clients keep to this test's folder, and report to nobody."""
    (tmp_path / "tmp").mkdir()
    homes = ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    variables = {
        **dict.fromkeys(homes, str(tmp_path)),
        "TMPDIR": str(tmp_path / "tmp"),
        "WANDB_MODE": "offline",
        "WANDB_SILENT": "true",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def until():
    def wait(condition):
        deadline_s = time.monotonic() + 200
        while not (found := condition()):
            assert time.monotonic() < deadline_s
            time.sleep(0.1)
        return found

    return wait
