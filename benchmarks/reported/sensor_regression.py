"""Every parameter is checked for NaN at each step (Lightning-AI/pytorch-lightning#1392)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, x):
        return x + 0.1 * self.branch(x)


def guard(model, loss):
    if not torch.isfinite(loss):
        raise ValueError("the loss is not finite")
    if FIXED:
        return
    for name, p in model.named_parameters():
        if not torch.isfinite(p).all():  # culprit
            raise ValueError(f"{name} is not finite")


model = nn.Sequential(nn.Linear(24, 192), *[Residual(192) for _ in range(20)], nn.Linear(192, 1))
opt = torch.optim.SGD(model.parameters(), 1e-3)

start = time.perf_counter()
for _ in range(135):
    readings = torch.randn(8, 24)
    loss = F.mse_loss(model(readings), readings.mean(1, keepdim=True))
    opt.zero_grad()
    loss.backward()
    opt.step()
    guard(model, loss)
print(f"{time.perf_counter() - start:.3f}")
