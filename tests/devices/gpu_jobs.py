"""The parts of a job on the stand-in that runs in real time."""

from tests.jobs import TRAINING

# `loop` prints its time a step. Host work is sleep, so that the machine's load matters little.
ON_GPU = (
    TRAINING
    + """
import json
import stand_in_gpu as gpu

loss = gpu.Result()
nothing = lambda *_: None

def host(ms):
    time.sleep(ms / 1000)  # host work

class Items(torch.utils.data.Dataset):
    def __init__(self, steps, load):
        self.steps, self.load = steps, load
    def __len__(self):
        return self.steps
    def __getitem__(self, step):
        self.load(step)
        return torch.ones(8)

def loop(steps=40, device_ms=40, load=nothing, forward=nothing, after=nothing, workers=0):
    gpu.initialise()
    def launches(*_):
        forward(step)
        for _ in range(4 if device_ms else 0):
            gpu.launch(device_ms / 4)
    hook = model.register_forward_hook(launches)
    began = time.perf_counter()
    for step, batch in enumerate(torch.utils.data.DataLoader(Items(steps, load), num_workers=workers)):
        if step == 8:  # after the window and the traced steps
            gpu.synchronize()
            began = time.perf_counter()
        model(batch).sum().backward()
        optimizer.step()
        after(step)
    gpu.synchronize()
    hook.remove()
    print((time.perf_counter() - began) / max(steps - 8, 1))

def show(*values):
    print(json.dumps(values))
"""
)
