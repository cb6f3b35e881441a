"""What envprof costs a device job whose host is the limit, outside windows and past its first minute.

    python -m benchmarks.device

Without a GPU it runs on the stand-in. That shows the host's part, less the driver's own time for events.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from tests.devices import stand_in_gpu

PAIRS = 1000


def measure():
    import steady

    torch.set_num_threads(1)
    if stand_in := sys.modules.get("stand_in_gpu"):
        stand_in.initialise()
        model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(8)])
        model.register_forward_hook(lambda *_: stand_in.launch(5))
        batch = torch.ones(steady.rows_for(model, 0.01), 256)
    else:
        model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(100)]).cuda()
        batch = torch.ones(4, 8, device="cuda")
    step, began = steady.training(model, batch), time.perf_counter()
    print(f"device: {torch.cuda.get_device_properties(0).name}")
    threads, readings = steady.background_shares(step, 10)
    print(f"first 10 s: threads {threads:.2%}, readings {readings:.2%}")
    while time.perf_counter() - began < 60:
        step()
    steady.long_step("default options", step, PAIRS)


def main():
    with tempfile.TemporaryDirectory() as folder:
        added = {} if torch.cuda.is_available() else stand_in_gpu.install(folder)
        paths = [added.get("PYTHONPATH"), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environ = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PROF_OPTIONS": '{"start":true,"quiet":true}',
            "XDG_STATE_HOME": folder,
        }
        subprocess.run([sys.executable, __file__, "measure"], cwd=folder, env=environ, check=True)


if __name__ == "__main__":
    measure() if sys.argv[1:] == ["measure"] else main()
