"""Histograms of all weights and gradients are logged too often (wandb/wandb#2268)."""

import json
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
WATCH_EVERY = 1000 if FIXED else 10  # culprit


class Watcher:
    def __init__(self, model, every, file):
        self.every, self.file, self.calls = every, file, 0
        model.register_forward_hook(self.after_forward)

    def after_forward(self, model, inputs, output):
        if self.calls % self.every == 0:
            for name, p in model.named_parameters():
                self.record(name, p)
                if p.grad is not None:
                    self.record(f"{name}.grad", p.grad)
        self.calls += 1

    def record(self, name, tensor):
        values = tensor.detach().flatten()
        values = values[values.isfinite()]  # culprit
        counts, edges = np.histogram(values.numpy(), 64)  # culprit
        self.file.write(json.dumps([self.calls, name, counts.tolist(), edges.tolist()]) + "\n")


model = nn.Sequential(
    nn.Linear(200, 768),
    nn.ReLU(),
    nn.Linear(768, 768),
    nn.ReLU(),
    nn.Linear(768, 768),
    nn.ReLU(),
    nn.Linear(768, 2),
)
opt = torch.optim.SGD(model.parameters(), 1e-2)

with tempfile.TemporaryFile("w") as history:
    Watcher(model, WATCH_EVERY, history)
    start = time.perf_counter()
    for _ in range(230):
        customers = torch.randn(16, 200)
        loss = F.cross_entropy(model(customers), (customers[:, 0] > 0).long())
        opt.zero_grad()
        loss.backward()
        opt.step()
print(f"{time.perf_counter() - start:.3f}")
