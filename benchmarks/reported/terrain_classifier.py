"""An imported helper makes float64 the default type (pytorch/pytorch#4588)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


def prepare_numerics():
    torch.set_printoptions(precision=6)
    if not FIXED:
        torch.set_default_dtype(torch.float64)  # culprit


prepare_numerics()
model = nn.Sequential(
    nn.Conv2d(4, 32, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(32, 64, 3, 2, 1),
    nn.ReLU(),
    nn.Conv2d(64, 64, 3, padding=1),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(64, 6),
)
opt = torch.optim.Adam(model.parameters(), 1e-3)
tiles, kinds = torch.randn(44, 12, 4, 32, 32), torch.randint(6, (44, 12))

start = time.perf_counter()
for x, y in zip(tiles, kinds, strict=True):
    loss = F.cross_entropy(model(x), y)  # culprit
    opt.zero_grad()
    loss.backward()  # culprit
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
