"""What all runs of the job share: the command, its environment, a scratch folder and the time budget."""

from __future__ import annotations

import json
import math
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from envprof.tune.inside import files

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
_LEFT_OUT = ("PROF_OPTIONS", "PROF_STRICT", "PROF_RUN_CONFIG", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")
_ONLY_TIMED = {"op_time": False, "hotspots": False}


@dataclass
class Launcher:
    command: list[str]
    environ: dict[str, str]
    options: dict[str, object]  # those of the user's that say what a step is, and whose the code is
    scratch: Path
    show: Callable[[str], None]  # says what is being done
    deadline_s: float = math.inf  # on the monotonic clock

    def __post_init__(self) -> None:
        (self.scratch / files.BEGAN_FILE).touch()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def options_for(self, folder: Path, *, profiles: bool) -> str:
        own = {"start": True, "quiet": True, "output_path": str(folder / "runs")}
        return json.dumps(self.options | own | ({} if profiles else _ONLY_TIMED))

    def environ_for(self, folder: Path) -> dict[str, str]:
        return {
            "PYTHONHASHSEED": "0",
            "PET_MASTER_PORT": str(_free_port()),  # torchrun's default, which two copies cannot share
            **{name: value for name, value in self.environ.items() if name not in _LEFT_OUT},
            **_TRACKERS_OFF,
            "MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(),
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "COMET_OFFLINE_DIRECTORY": str(folder / "comet"),
        }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
